# Evaluate the R source in `.code`, with the other arguments as its variables.
evaluate_code <- function(.code, ...) {
  eval(parse(text = .code), list2env(list(...), parent = globalenv()))
}
