# Fit with mgcv, and return plain numbers.

library(mgcv)

SEPARATION_RIDGE <- 1e-4 # the prior precision of each coefficient under complete separation

# Fit `formulas`, the right-hand sides for location and optionally the other parameters,
# to `data$y`. `data` may have `trials` or `censored`, as `RModel` describes.
# `grid` has, for each smoothed column, the points at which to report the basis.
fit_model <- function(data, family, link, formulas, knots, grid, max_iterations) {
  if (!is.null(data$trials)) {
    data$y <- data$y / data$trials
    data$weight <- data$weight * data$trials
  }
  if (!is.null(data$censored)) {
    y <- data$y - (family == "cpois") * data$censored / 2 # Its limits lie between counts.
    data$y <- cbind(y, ifelse(data$censored == 0, y, data$censored * Inf))
  }
  texts <- paste(ifelse(seq_along(formulas) == 1, "y ~", "~"), formulas)
  model_formulas <- lapply(texts, as.formula, env = globalenv())
  has_scale <- length(model_formulas) > 1
  # These families read weights as precisions. Rescaling weights and sample size gives counts.
  has_dispersion <- family %in% c("gaussian", "Gamma", "inverse.gaussian")
  mean_weight <- if (has_dispersion) mean(data$weight) else 1
  data$weight <- data$weight / mean_weight
  # The Fellner-Schall optimizer fails if only some smoothing parameters are fixed.
  use_efs <- has_scale && !any(grepl("sp=", formulas, fixed = TRUE))
  run_gam <- function(ridge) {
    gam(
      if (has_scale) model_formulas else model_formulas[[1]],
      family = build_family(family, link), data = data, weights = weight, knots = knots, H = ridge,
      method = "REML", optimizer = if (use_efs) "efs" else c("outer", "newton"),
      gamma = 1 / mean_weight, control = gam.control(maxit = max_iterations, scalePenalty = FALSE)
    )
  }
  model <- run_gam(NULL)
  # Where the terms separate the zeros from the ones, the likelihood has no maximum without a prior.
  if (family == "binomial" && !has_converged(model)) {
    warning("The model was fitted again with a slight ridge, as the outcomes may be separated.")
    model <- run_gam(diag(SEPARATION_RIDGE, length(coef(model))))
  }
  smooths <- lapply(model$smooth, export_smooth, grid)
  predictor_indices <- if (has_scale) attr(model$formula, "lpi") else list(seq_along(coef(model)))
  smooth_indices <- unlist(lapply(smooths, `[[`, "indices"))
  list(
    coefficients = coef(model),
    covariance = model$Vp,
    edf = model$edf,
    linear = lapply(unname(predictor_indices), setdiff, smooth_indices),
    smooths = smooths,
    constants = get_constants(family, model),
    converged = has_converged(model),
    iterations = c(model$outer.info$iter, model$iter, 1)[1],
    versions = paste0("mgcv ", packageVersion("mgcv"), " on R ", getRversion())
  )
}

has_converged <- function(model) {
  !isFALSE(model$converged) && all(model$outer.info$conv == "full convergence")
}

# With these links, the second predictor is the logarithm of the scale, with no lower bound.
build_family <- function(family, link) {
  switch(family,
    gaulss = gaulss(link = list(link, "logb"), b = 0),
    gammals = gammals(link = list("identity", "identity")),
    gumbls = gumbls(link = list("identity", "identity")),
    gevlss = gevlss(link = list("identity", "identity", "identity")),
    shash = shash(b = 0, phiPen = 0),
    scat = do.call(scat, list(link = link, min.df = 1)),
    do.call(family, list(link = link))
  )
}

# The parameters that have no formula, as gamlss.dist defines them.
get_constants <- function(family, model) {
  theta <- if (!is.null(model$family$getTheta)) model$family$getTheta(TRUE)
  switch(family,
    gaussian = ,
    inverse.gaussian = ,
    Gamma = list(sigma = sqrt(model$scale)),
    tw = list(sigma = sqrt(model$scale), nu = theta),
    cnorm = ,
    clog = list(sigma = theta),
    scat = list(sigma = theta[2], nu = theta[1]),
    nb = list(sigma = 1 / theta),
    betar = list(sigma = sqrt(1 / (1 + theta)))
  )
}

# A smooth's first column, the indices of its coefficients, and its basis without any `by`. The basis
# of a factor smooth is that of one level. A thin plate spline adds its knots and radial weights.
export_smooth <- function(smooth, grid) {
  smooth$by <- "NA"
  indices <- smooth$first.para:smooth$last.para
  result <- list(column = smooth$term[1], indices = indices)
  points <- grid[intersect(smooth$term, names(grid))]
  if (inherits(smooth, "fs.interaction")) {
    points[[smooth$fterm]] <- factor(rep(smooth$flev[1], length(points[[1]])), smooth$flev)
    indices <- indices[seq_len(length(indices) / length(smooth$flev))]
  }
  if (length(points)) {
    result$basis <- PredictMat(smooth, list2DF(points))[, seq_along(indices), drop = FALSE]
  }
  if (!is.null(smooth$Xu)) {
    result$knots <- sweep(smooth$Xu, 2, smooth$shift, "+")
    radial <- smooth$UZ[seq_len(nrow(smooth$Xu)), , drop = FALSE]
    result$radial <- radial[, colSums(radial != 0) > 0, drop = FALSE]
  }
  result
}
