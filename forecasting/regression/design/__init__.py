"""From formula terms and table columns to penalized design matrices.

`columns` validates the table, and `basis` and `expansions` learn knots and levels from it. `layout`
and `sparse` evaluate the bases through the compiled `kernels`. `model_matrix` adds the constraints
of `penalties`, and `rank` checks that the rows determine the coefficients.
"""
