# The R side of every call: load a script, run one function, and convert its result to plain data.

script_cache <- new.env()
arguments <- list() # Python assigns this before each call.

# Call a function of a script. Returns list(value, warnings), or list(error) with the message.
call_function <- function(script_path, function_name) {
  warnings <- character()
  record_warning <- function(condition) {
    warnings <<- union(warnings, trimws(conditionMessage(condition)))
    tryInvokeRestart("muffleWarning")
  }
  tryCatch(
    {
      callee <- get(function_name, load_script(script_path), mode = "function", inherits = FALSE)
      # A result must not depend on the calls that this worker served before.
      set.seed(1)
      # Passing symbols, not values, keeps the data out of stored calls and error messages.
      symbols <- sapply(names(arguments), as.name, simplify = FALSE)
      scope <- list2env(arguments, parent = emptyenv())
      value <- withCallingHandlers(do.call(callee, symbols, envir = scope), warning = record_warning)
      list(value = simplify_value(value), warnings = warnings)
    },
    error = function(condition) list(error = conditionMessage(condition))
  )
}

# Return the environment that holds a script's definitions. Each script is sourced once.
load_script <- function(path) {
  if (is.null(script_cache[[path]])) {
    definitions <- new.env(parent = globalenv())
    suppressPackageStartupMessages(sys.source(path, definitions, chdir = TRUE))
    script_cache[[path]] <- definitions
  }
  script_cache[[path]]
}

# Attach the attributes in `...` to a vector from Python, and the class that `kind` implies.
set_attributes <- function(kind, content, ...) {
  switch(kind,
    factor = structure(as.integer(content), ..., class = "factor"),
    frame = list2DF(structure(content, ...)),
    structure(content, ...)
  )
}

# Convert a value to doubles, character vectors and lists.
# Integers become doubles because Python would read an integer NA as -2147483648.
simplify_value <- function(value) {
  if (is.null(value)) {
    NULL
  } else if (is.list(value)) {
    lapply(value, simplify_value)
  } else if (is.character(value) || is.factor(value)) {
    enc2utf8(as.character(value))
  } else if (is.numeric(value) || is.logical(value)) {
    structure(as.double(value), shape = dim(value))
  } else {
    stop("Cannot return an object of class ", class(value)[1], " to Python.")
  }
}
