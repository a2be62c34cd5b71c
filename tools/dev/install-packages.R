# Installs the packages named on the command line into the first library, or fails.
wanted <- commandArgs(trailingOnly = TRUE)
repos <- getOption("repos")
if (!length(repos) || "@CRAN@" %in% repos) {
  repos <- utils::getCRANmirrors(local.only = TRUE)$URL[[1]]
}
options(timeout = 600)
utils::install.packages(
  wanted,
  .libPaths()[[1]],
  repos = repos,
  INSTALL_opts = c("--no-docs", "--no-byte-compile")
)
stopifnot(wanted %in% rownames(utils::installed.packages()))
