"""A dynamic regression of hourly load on the calendar and covariates, estimated by Kalman filter.

Its priors make it usable from three days of history, and its drifting coefficients follow a change
of regime within days. It is a member of the default model, and the whole of it on a new feeder.
Constants were chosen by coordinate search, on other periods than the published benchmarks score.
"""
