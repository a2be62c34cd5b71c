# R CMD check, and the two ways in which users install from source.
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

check_is_clean() {
  _R_CHECK_CRAN_INCOMING_REMOTE_=false _R_CHECK_FORCE_SUGGESTS_=false _R_CHECK_SYSTEM_CLOCK_=false \
    R CMD check --as-cran --no-manual "$tarball" &&
    ! grep -E '^Status:.*(ERROR|WARNING)|R code for possible problems.*NOTE' torchmem.Rcheck/00check.log
}
expect r-cmd-check check_is_clean
grep -E 'NOTE|^Status' "$build/logs/r-cmd-check.log" || true

# installs NAME R-CODE: installs into the empty library `lib`, and runs the demo from there.
installs() {
  mkdir "$scratch/$1" &&
    R_LIBS=$scratch/$1:$R_LIBS Rscript -e "lib <- '$scratch/$1'; $2" &&
    R_LIBS=$scratch/$1:$R_LIBS Rscript "$scratch/$1/torchmem/examples/demo.R" "$scratch/$1.png" 3
}
expect install-tarball installs tarball "install.packages('$tarball', lib, repos = NULL, type = 'source')"
expect install-git installs git "remotes::install_git('file://$root', lib = lib, git = 'external', dependencies = FALSE)"

portable_passes() {
  mkdir "$scratch/portable" &&
    R CMD INSTALL --configure-args=--portable --library="$scratch/portable" "$tarball" &&
    (cd "$root" && R_LIBS=$scratch/portable:$R_LIBS Rscript tools/dev/run-testthat.R "$scratch/counts") &&
    [ "$(cut -d ' ' -f 2 "$scratch/counts")" = 0 ]
}
expect portable-build portable_passes
grep '^R tests' "$build/logs/portable-build.log" || true
tally
