"""Detect meter faults, level shifts and unusable covariates before a model sees the data."""
