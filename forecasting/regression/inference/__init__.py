"""Standard errors, tests and term selection, computed on request from a fit and its training rows.

Nothing here depends on the engine. `design` rebuilds each predictor in identifiable coordinates,
`likelihood` differentiates the rows' log likelihood, `posterior` inverts the joint information, and
`sandwich` corrects it for dependent rows. `tables` reports the result.
"""
