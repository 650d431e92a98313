"""Outlier detection and imputation for measurement series."""
