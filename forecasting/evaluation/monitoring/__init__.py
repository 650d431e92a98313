"""Scores of the archived forecasts against the readings that arrived later."""
