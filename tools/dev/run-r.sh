# run-r.sh "PACKAGES" ARGUMENTS...: Rscript, with the package built and those others installed.
. "$(dirname "$0")/common.sh"
use_r
ensure_torchmem
# shellcheck disable=SC2086
ensure_packages $1
Rscript "${@:2}"
