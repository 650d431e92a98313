# Query and install R packages.

is_installed <- function(package) nzchar(system.file(package = package))

# Return the version of R and of each package, or NULL for one that is missing.
versions <- function(packages) {
  get_version <- function(package) {
    if (is_installed(package)) as.character(packageVersion(package))
  }
  c(list(R = as.character(getRversion())), sapply(packages, get_version, simplify = FALSE))
}

# Return the repository URLs that the user's startup files set. Each argument is a file's path.
# A worker starts without these files, so they are evaluated here.
read_repositories <- function(environ, repositories, site_profile, user_profile) {
  if (file.exists(environ)) readRenviron(environ)
  if (file.exists(repositories)) {
    entries <- read.delim(repositories, comment.char = "#")
    options(repos = setNames(entries$URL, rownames(entries))[as.logical(entries$default)])
  }
  for (profile in Filter(file.exists, c(site_profile, user_profile))) {
    # One statement at a time: a profile may load packages that this R lacks.
    for (statement in parse(profile)) try(eval(statement, globalenv()), silent = TRUE)
  }
  if (exists(".First", globalenv())) try(.First(), silent = TRUE)
  urls <- as.character(unlist(getOption("repos")))
  if (length(urls)) urls else "@CRAN@"
}

# Install from `repositories`, where "@CRAN@" stands for the first mirror in R's own list.
# Returns whether the package is installed, because install.packages only warns on failure.
install_from_cran <- function(package, repositories) {
  repositories <- unlist(repositories)
  repositories[repositories == "@CRAN@"] <- getCRANmirrors(local.only = TRUE)$URL[1]
  install.packages(package, repos = repositories, quiet = TRUE)
  is_installed(package)
}
