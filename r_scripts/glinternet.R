# The hierarchical group lasso, from its authors' package.
library(glinternet)

MAX_ITERATIONS <- 100000

# Returns one list for each of `lambdas`: the active groups, their coefficients and the linear
# predictor. `level_counts` is 1 for a numeric column of `x`. `pairs` is a two-column matrix of
# column indices, or NULL for main effects only.
fit_path <- function(x, y, level_counts, pairs, lambdas, family, tolerance) {
  fit <- glinternet(
    x, y, level_counts,
    lambda = lambdas, family = family, tol = tolerance, maxIter = MAX_ITERATIONS,
    interactionPairs = pairs, interactionCandidates = if (is.null(pairs)) integer()
  )
  link <- predict(fit, x, type = "link")
  lapply(seq_along(fit$lambda), function(step) {
    c(
      find_active_columns(fit$activeSet[[step]], level_counts),
      list(coefficients = fit$betahat[[step]], link = link[, step])
    )
  })
}

# Returns the two column indices of each active group, in the order of the coefficients. A main
# effect's second index is 0. glinternet numbers factors and numeric columns separately.
find_active_columns <- function(active, level_counts) {
  factors <- which(level_counts > 1)
  numerics <- which(level_counts == 1)
  list(
    first = c(
      factors[active$cat], numerics[active$cont],
      factors[active$catcat[, 1]], numerics[active$contcont[, 1]], factors[active$catcont[, 1]]
    ),
    second = c(
      integer(length(active$cat) + length(active$cont)),
      factors[active$catcat[, 2]], numerics[active$contcont[, 2]], numerics[active$catcont[, 2]]
    )
  )
}
