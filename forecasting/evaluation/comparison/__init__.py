"""Backtests of several models, scored on the same readings."""
