"""Backtests, comparisons of models, and the monitoring of issued forecasts."""
