"""Distributional regression (GAMLSS) on any table, independent of load forecasting.

`engines.fit_model` takes a `model.Model` and training data, and returns a `fit.Fit`, which predicts
a `distribution.Distribution`. `estimator.GAMLSS` wraps the same steps for scikit-learn.
"""
