# Fit with gamlss, and return plain numbers. No model object outlives its call, so none can later
# predict from another call's data or family.

library(gamlss)

DEVIANCE_TOLERANCE <- 0.01 # A refit that gains more than this shows non-convergence.
# Heuristic: the same for a regression, whose deviance also varies with its smoothness.
SHIFT_TOLERANCE <- 2
SHIFT_TOLERANCE_PER_OBSERVATION <- 0.001
DIFFERENCE_STEP <- 1e-5 # of a linear predictor
SHIFT_SCALE <- 20 # optim's first steps are a tenth of this: enough to leave a saddle point.
MAX_SMOOTHS_FOR_FULL_BACKFIT <- 3 # of one parameter, in a family with shapes

# Fit `formulas`, a right-hand side for each parameter, to `data$y` with weights `data$weight`.
# `grids` has, for each parameter, the points at which to report each of its smooths.
fit_model <- function(data, family, links, formulas, grids, max_iterations, by_row = FALSE) {
  names(links) <- sprintf("%s.link", names(links))
  response <- if (is.null(data$trials)) "y" else "cbind(y, trials - y)"
  model_formulas <- lapply(paste(response, "~", formulas), as.formula, env = globalenv())
  names(model_formulas) <- sub("mu.", "", paste0(names(formulas), ".formula"), fixed = TRUE)
  family_call <- as.call(c(as.name(family), links))
  if (by_row || any(c("censored", "below") %in% names(data))) {
    family_object <- replace_likelihood(eval(family_call), family, data, by_row)
    family_call <- quote(family_object)
    data[c("below", "above")] <- NULL # gamlss rejects NA in any column.
  }
  run_gamlss <- function(starts) {
    eval(as.call(c(
      quote(gamlss), model_formulas,
      family = family_call, data = quote(data), weights = quote(weight),
      n.cyc = max_iterations, trace = FALSE,
      if (needs_short_inner_loops(grids)) list(i.control = glim.control(cyc = 3, bf.cyc = 1)),
      starts
    )))
  }
  model <- run_gamlss(get_initial_values(family, data$y))
  starts <- find_better_starts(model, eval(family_call))
  if (!is.null(starts)) {
    refit <- try(run_gamlss(starts), silent = TRUE)
    if (!inherits(refit, "try-error") && deviance(refit) < deviance(model)) {
      model <- refit
      starts <- find_better_starts(model, eval(family_call))
    }
  }
  list(
    parameters = Map(export_parameter, names(formulas), grids, MoreArgs = list(model = model)),
    converged = model$converged && is.null(starts),
    iterations = model$iter,
    versions = paste0("gamlss ", packageVersion("gamlss"), " on R ", getRversion())
  )
}

# By default, each RS cycle runs up to 50 scoring steps of up to 30 backfitting passes for each
# parameter. A family with shapes needs many cycles, each of which discards most of that work.
needs_short_inner_loops <- function(grids) {
  length(grids) > 2 && max(lengths(grids)) > MAX_SMOOTHS_FOR_FULL_BACKFIT
}

# Give `family` the likelihood of `data`, which may be censored or truncated as `RModel` describes.
# Its scores become central differences. Its second derivatives only scale the steps, and are kept.
replace_likelihood <- function(family, name, data, by_row) {
  force(data)
  evaluate <- function(prefix, x, values, otherwise, ...) {
    rows <- !is.na(x)
    result <- rep(otherwise, nrow(data))
    if (any(rows)) {
      values$bd <- data$trials
      arguments <- c(list(x[rows]), lapply(values, `[`, rows), list(...))
      compute <- getExportedValue("gamlss.dist", paste0(prefix, name))
      result[rows] <- do.call(if (by_row) mapply else compute, c(if (by_row) compute, arguments))
    }
    result
  }
  side <- if (is.null(data$censored)) numeric(nrow(data)) else data$censored
  gap <- if (family$type == "Discrete") 1 else 1e-12 # so that the upper tail includes its limit
  edge <- ifelse(side == 0, NA, data$y - gap * (side > 0))
  compute_log_likelihood <- function(values) {
    first <- evaluate("p", data$below, values, 0)
    last <- evaluate("p", data$above, values, 1)
    cdf <- evaluate("p", edge, values, 0)
    log_density <- evaluate("d", ifelse(side == 0, data$y, NA), values, 0, log = TRUE)
    tail <- ifelse(side < 0, cdf - first, last - cdf)
    ifelse(side == 0, log_density, log(tail)) - log(last - first)
  }
  compute_score <- function(parameter, values) {
    predictor <- family[[paste0(parameter, ".linkfun")]](values[[parameter]])
    ends <- lapply(c(1, -1) * DIFFERENCE_STEP, function(step) {
      replace(values, parameter, list(family[[paste0(parameter, ".linkinv")]](predictor + step)))
    })
    change <- compute_log_likelihood(ends[[1]]) - compute_log_likelihood(ends[[2]])
    change / (ends[[1]][[parameter]] - ends[[2]][[parameter]])
  }
  # gamlss evaluates these bodies in its own frame, so the closures are inlined.
  values <- as.call(c(quote(list), sapply(names(family$parameters), as.name)))
  body(family$G.dev.incr) <- bquote(-2 * .(compute_log_likelihood)(.(values)))
  scores <- c(mu = "dldm", sigma = "dldd", nu = "dldv", tau = "dldt")
  for (parameter in names(Filter(isTRUE, family$parameters))) {
    body(family[[scores[parameter]]]) <- bquote(.(compute_score)(.(parameter), .(values)))
  }
  family
}

# gamlss reports convergence whenever a cycle gains little, as at a saddle point. So search, without
# derivatives, for constant shifts of the linear predictors that reduce a converged fit's deviance.
# Return the shifted parameters as gamlss's `mu.start` and so on, or NULL if there are none.
find_better_starts <- function(model, family) {
  free <- names(Filter(isTRUE, family$parameters))
  if (!model$converged || length(free) < 2) {
    return(NULL)
  }
  fitted_values <- sapply(model$parameters, fitted, object = model, simplify = FALSE)
  shift_parameters <- function(shifts) {
    invert_link <- function(name, shift) {
      family[[paste0(name, ".linkinv")]](model[[paste0(name, ".lp")]] + shift)
    }
    modifyList(fitted_values, Map(invert_link, free, shifts))
  }
  compute_deviance <- function(shifts) {
    arguments <- c(list(y = model$y), if (!is.null(model$bd)) list(bd = model$bd), shift_parameters(shifts))
    # A density raises an error for parameters outside its domain.
    tryCatch(sum(model$weights * do.call(family$G.dev.incr, arguments)), error = function(e) Inf)
  }
  zeros <- numeric(length(free))
  control <- list(parscale = zeros + SHIFT_SCALE)
  search <- suppressWarnings(optim(zeros, compute_deviance, control = control))
  tolerance <- max(SHIFT_TOLERANCE, SHIFT_TOLERANCE_PER_OBSERVATION * sum(model$weights))
  if (search$value < deviance(model) - tolerance) {
    setNames(shift_parameters(search$par), paste0(model$parameters, ".start"))
  }
}

# IGAMMA's default initial sigma is its shape, 1 / sigma^2, from which fits fail or stall.
get_initial_values <- function(family, y) {
  if (family == "IGAMMA") list(sigma.start = (mean(y)^2 / var(y) + 2)^-0.5)
}

# One parameter's linear coefficients and smooths. gamlss keeps a smooth's slope with the former.
export_parameter <- function(name, grids, model) {
  get_component <- function(component) model[[paste(name, component, sep = ".")]]
  if (is.null(get_component("coefficients"))) {
    return(list(linear = get_component("fv")[1], smooths = list(), edf = 0)) # held fixed
  }
  coefficients <- replace(get_component("coefficients"), is.na(get_component("coefficients")), 0)
  linear <- seq_len(length(coefficients) - length(grids))
  smooths <- lapply(seq_along(grids), function(i) {
    index <- length(linear) + i
    export_smooth(
      get_component("coefSmo")[[i]], coefficients[index], grids[[i]],
      get_component("x")[, index], get_component("s")[, i]
    )
  })
  list(linear = coefficients[linear], smooths = smooths, edf = get_component("df"))
}

# A smooth's values on `grid`, with its `slope`, or a random effect's value at each level.
# `fitted_values` are its values at the training points `x`, without the slope.
export_smooth <- function(smooth, slope, grid, x, fitted_values) {
  if (inherits(smooth, "random")) {
    list(values = smooth$coef, edf = smooth$edf, lambda = smooth$lambda)
  } else if (is.null(smooth$fun)) {
    # cs() keeps B-spline coefficients, which determine its fit up to a straight line.
    evaluate_spline <- function(x) drop(splines::splineDesign(smooth$knot, x) %*% smooth$coef)
    line <- lm.fit(cbind(1, x), fitted_values - evaluate_spline(x))$coefficients
    values <- evaluate_spline(grid) + line[1] + (line[2] + slope) * grid
    list(values = values, edf = sum(smooth$lev) - 1, lambda = smooth$lambda1)
  } else {
    list(values = smooth$fun(grid) + slope * grid, edf = smooth$edf - 1, lambda = smooth$lambda)
  }
}

# The families that fitDist tries for a type, such as "realAll".
list_fitdist_families <- function(type) unique(get(paste0(".", type), asNamespace("gamlss")))

# fitDist's GAIC for each of `families` that it could fit, and which of them did not converge.
#
# fitDist neither takes a list of families nor reports convergence. So it runs, unchanged, in an
# environment that overrides its list and wraps its fitting function to catch convergence warnings.
fit_marginals <- function(y, families, k, trials = NULL) {
  if (!is.null(trials)) y <- cbind(y, trials - y)
  unconverged <- character()
  fit_and_monitor <- function(y, family) {
    warned <- FALSE
    fit <- withCallingHandlers(gamlssML(y, family = family), warning = function(warning) {
      warned <<- warned || grepl("convergence", conditionMessage(warning))
      tryInvokeRestart("muffleWarning")
    })
    if (warned && is.character(family) && can_improve(fit, y, family)) {
      unconverged <<- c(unconverged, family)
    }
    fit
  }
  run_fitdist <- fitDist
  environment(run_fitdist) <- list2env(
    list(.realline = families, gamlssML = fit_and_monitor),
    parent = asNamespace("gamlss")
  )
  list(gaic = as.list(run_fitdist(y, k = k, type = "realline")$fits), unconverged = unconverged)
}

# nlminb often reports non-convergence at a true optimum, so a derivative-free search verifies it.
can_improve <- function(fit, y, family) {
  starts <- setNames(lapply(fit[fit$parameters], unname), paste0(fit$parameters, ".start"))
  arguments <- list(quote(y), family = family, optim.proc = "optim", method = "Nelder-Mead")
  refit <- try(suppressWarnings(do.call(gamlssML, c(arguments, starts))), silent = TRUE)
  inherits(refit, "try-error") || deviance(refit) < deviance(fit) - DEVIANCE_TOLERANCE
}
