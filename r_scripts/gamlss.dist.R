# Densities, CDFs and quantiles of gamlss.dist's families. `values` is a named list of parameters,
# each as long as `x`.

library(gamlss.dist)

# Their CDF is an integral from minus infinity, which falls to 0 far in the upper tail.
# Negating nu reflects them about mu, so the upper tail can be read from the lower one.
REFLECTED_FAMILIES <- c("SN1", "SEP", "SEP1", "SEP2", "ST1", "ST2")

# The function of family `name` with a prefix such as "d", "p" or "q".
get_function <- function(prefix, name) getExportedValue("gamlss.dist", paste0(prefix, name))

call_function <- function(prefix, name, x, values, ...) {
  result <- do.call(get_function(prefix, name), c(list(x), values, list(...)))
  stopifnot(length(result) == length(x))
  result
}

# A family's parameters, their links, which of them gamlss holds fixed, and their unit powers.
describe_family <- function(name, has_units) {
  family <- get_function("", name)()
  names <- names(family$parameters)
  get_link <- function(parameter) c(family[[paste0(parameter, ".link")]], "identity")[1]
  list(
    names = names,
    links = vapply(names, get_link, ""),
    fixed = !unlist(family$parameters),
    powers = if (has_units) find_unit_powers(name, names) else numeric(length(names))
  )
}

# The powers of c by which the parameters change when the response is multiplied by c, found by
# testing candidate rules at generic parameter values. All zero if no such rule holds.
find_unit_powers <- function(name, names) {
  defaults <- formals(get_function("d", name))[names]
  values <- lapply(defaults, function(default) 1.1 * eval(default) + 0.05)
  compute_scaled_density <- function(c, powers) {
    scaled <- Map(function(value, power) rep(value * c^power, 3), values, powers)
    log(c) + call_function("d", name, c * values$mu * c(0.8, 1.1, 1.5), scaled, log = TRUE)
  }
  for (rule in list(1, c(1, 1), c(1, 2), c(1, -0.5), c(1, 1, 1))) {
    powers <- c(rule, 0, 0, 0)[seq_along(names)]
    if (isTRUE(all.equal(compute_scaled_density(1, powers), compute_scaled_density(1.5, powers)))) {
      return(powers)
    }
  }
  numeric(length(names))
}

compute_log_density <- function(name, x, values) {
  if (name == "NET") x <- x + 1e-12 * (x == values$mu) # dNET is NaN at exactly mu
  call_function("d", name, x, values, log = TRUE)
}

compute_cdf <- function(name, x, values) {
  if (!name %in% REFLECTED_FAMILIES) {
    return(call_function("p", name, x, values))
  }
  side <- ifelse(x > values$mu, -1, 1)
  values$nu <- side * values$nu
  (side < 0) + side * call_function("p", name, values$mu + side * (x - values$mu), values)
}

compute_quantile <- function(name, x, values) {
  if (!name %in% REFLECTED_FAMILIES) {
    return(call_function("q", name, x, values))
  }
  side <- ifelse(x > 0.5, -1, 1)
  values$nu <- side * values$nu
  values$mu + side * (call_function("q", name, pmin(x, 1 - x), values) - values$mu)
}

# One mean for each set of values. `x` only gives their number.
compute_mean <- function(name, x, values) {
  formula <- get_function("", name)()$mean
  levels <- (1:1000 - 0.5) / 1000
  compute_one_mean <- function(...) {
    if (is.null(formula)) {
      mean(compute_quantile(name, levels, lapply(list(...), rep, length(levels))))
    } else {
      formula(...)
    }
  }
  unlist(.mapply(compute_one_mean, values, NULL))
}

# Call `compute_<quantity>`, on one element at a time if `by_row`.
evaluate <- function(quantity, name, x, values, by_row) {
  compute <- get(paste0("compute_", quantity))
  if (!by_row) {
    return(compute(name, x, values))
  }
  vapply(seq_along(x), function(row) compute(name, x[row], lapply(values, `[`, row)), 0)
}
