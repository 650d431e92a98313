"""Estimators that fit a feeder's snapshot, and the forecasters that they return."""
