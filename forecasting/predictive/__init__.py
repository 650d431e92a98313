"""Predictive distributions of a feeder's day: marginals, copula, peak and calibration."""
