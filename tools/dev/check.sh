# R CMD check, and an install from git.
. "$(dirname "$0")/common.sh"
use_r
ensure_torch
ensure_packages testthat callr knitr rmarkdown remotes

# Outside the checkout, so that nothing can lean on it.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
build_tarball
tarball=$(ls "$scratch"/torchmem_*.tar.gz)

# test.sh and install.sh run the tests.
check_is_clean() {
  _R_CHECK_CRAN_INCOMING_REMOTE_=false _R_CHECK_FORCE_SUGGESTS_=false _R_CHECK_SYSTEM_CLOCK_=false \
    R CMD check --as-cran --no-manual --no-tests "$tarball" &&
    ! grep -E '^Status:.*(ERROR|WARNING)|R code for possible problems.*NOTE' torchmem.Rcheck/00check.log
}
expect r-cmd-check check_is_clean
grep -E 'NOTE|^Status' "$logs/r-cmd-check.log" || true

installs_from_git() {
  mkdir "$scratch/git" &&
    Rscript -e "remotes::install_git('file://$root', lib = '$scratch/git', git = 'external', dependencies = FALSE)" &&
    R_LIBS=$scratch/git:$R_LIBS Rscript "$scratch/git/torchmem/examples/demo.R" "$scratch/demo.png" 3
}
expect install-git installs_from_git
tally
