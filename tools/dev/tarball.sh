. "$(dirname "$0")/common.sh"
use_r
ensure_torch
ensure_packages knitr rmarkdown
build_tarball
ls torchmem_*.tar.gz
