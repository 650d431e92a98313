"""Outlier detection in a measurement series."""
