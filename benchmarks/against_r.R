# The R side of against_r.py, written as a user of each package would. Times are CPU seconds.

suppressPackageStartupMessages({
  library(gamlss)
  library(mgcv)
})

measure_cpu_seconds <- function(expression) sum(system.time(expression)[1:2])

as_formula <- function(text) as.formula(text, env = globalenv())

# gamlss with its default limit of 20 cycles, and the log density of each held-out row.
time_gamlss <- function(train, test, mu, sigma, family) {
  # pbc() takes its period from the data, so two rows of no weight mark the ends of the cycles.
  ends <- transform(train[1:2, ], hour = c(0, 24), day_of_year = c(0, 366))
  data <- cbind(rbind(train, ends), w = c(rep(1, nrow(train)), 0, 0))
  call <- bquote(gamlss(.(as_formula(mu)), .(as_formula(sigma)),
    family = .(as.name(family)), data = data, weights = w, trace = FALSE
  ))
  seconds <- measure_cpu_seconds(model <- eval(call))
  predicted <- predictAll(model, newdata = cbind(test, w = 1), data = data)[model$parameters]
  density <- do.call(paste0("d", family), c(list(test$y), predicted, log = TRUE))
  list(seconds = seconds, converged = model$converged, log_density = density)
}

time_gaulss <- function(train, test, mu, sigma, knots) {
  formulas <- list(as_formula(mu), as_formula(sigma))
  seconds <- measure_cpu_seconds(
    model <- gam(formulas, gaulss(), train, knots = knots, optimizer = "efs")
  )
  predicted <- predict(model, test, type = "response")
  list(
    seconds = seconds, converged = model$outer.info$conv == "full convergence",
    log_density = dnorm(test$y, predicted[, 1], 1 / predicted[, 2], log = TRUE)
  )
}

time_bam <- function(train, mu, knots) {
  measure_cpu_seconds(bam(as_formula(mu), data = train, knots = knots, discrete = TRUE))
}

time_fitdist <- function(y) measure_cpu_seconds(fitDist(y, type = "realAll"))

# With smoothing fixed: the two intercepts, and each smooth's B-spline coefficients.
fit_fixed_gaulss <- function(train, mu, sigma, knots) {
  model <- gam(list(as_formula(mu), as_formula(sigma)), gaulss(b = 0), train,
    knots = knots, control = gam.control(scalePenalty = FALSE, epsilon = 1e-12)
  )
  get_spline_coefficients <- function(smooth) {
    free <- coef(model)[smooth$first.para:smooth$last.para]
    qr.qy(attr(smooth, "qrc"), c(0, free))
  }
  list(
    smooths = lapply(model$smooth, get_spline_coefficients),
    linear = as.list(coef(model)[!grepl("^s[.(]", names(coef(model)))])
  )
}

compute_parametric_deviance <- function(data, mu, sigma, family) {
  model <- eval(bquote(gamlss(.(as_formula(mu)), .(as_formula(sigma)),
    family = .(as.name(family)), data = data, trace = FALSE, n.cyc = 200, c.crit = 1e-5
  )))
  if (family == "NBI") {
    # dNBI gives the Poisson's density where sigma is under 1e-4, so its deviance is not the model's.
    exact <- dnbinom(data$y, size = 1 / fitted(model, "sigma"), mu = fitted(model), log = TRUE)
    model$G.deviance <- -2 * sum(exact)
  }
  list(deviance = deviance(model), converged = model$converged)
}

# For textbook.py: the median time of up to five fits after a warm-up. A slow fit runs only once.
time_textbook_model <- function(data, engine, family, formulas) {
  data[] <- lapply(data, function(column) if (is.character(column)) factor(column) else column)
  sides <- lapply(paste(c("y ~", rep("~", length(formulas) - 1)), formulas), as_formula)
  call <- if (engine == "gamlss") {
    names(sides) <- sub("mu.", "", paste0(names(formulas), ".formula"), fixed = TRUE)
    options <- alist(data = data, weights = w, n.cyc = 200, trace = FALSE)
    as.call(c(quote(gamlss), sides, family = as.name(family), options))
  } else if (length(sides) == 2) {
    quote(gam(sides, gaulss(), data, method = "REML"))
  } else {
    bquote(gam(sides[[1]], .(list(NO = gaussian(), GA = Gamma("log"))[[family]]), data, method = "REML"))
  }
  seconds <- measure_cpu_seconds(model <- eval(call))
  if (seconds < 2) {
    scope <- environment()
    seconds <- median(replicate(if (seconds < 0.3) 5 else 1, measure_cpu_seconds(eval(call, scope))))
  }
  list(seconds = seconds, deviance = -2 * as.numeric(logLik(model)))
}

get_worker_seconds <- function() sum(proc.time()[1:2])

save_arguments <- function(path, arguments) saveRDS(arguments, path)

# For Rscript: the time of each of `repeat_count` calls of `fit_model` in an engine's script.
time_script <- function(script, path, repeat_count) {
  suppressPackageStartupMessages(source(script))
  arguments <- readRDS(path)
  call <- as.call(c(quote(fit_model), sapply(names(arguments), as.name)))
  cat(replicate(repeat_count, measure_cpu_seconds(suppressWarnings(eval(call, arguments)))))
}
