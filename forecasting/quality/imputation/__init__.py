"""Imputation of missing values in a measurement series."""
