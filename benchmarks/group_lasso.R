# glinternet's side of group_lasso.py: prints CPU seconds, then the objective at each lambda.

suppressPackageStartupMessages(library(glinternet))

read_input <- function(name) unname(as.matrix(read.table(file.path(commandArgs(TRUE), name))))
x <- read_input("x")
y <- drop(read_input("y"))
level_counts <- drop(read_input("level_counts"))
lambdas <- drop(read_input("lambdas"))

seconds <- sum(system.time(fit <- glinternet(x, y, level_counts, lambda = lambdas))[1:2])
cat(sprintf("%.17g", c(seconds, fit$objValue)))
