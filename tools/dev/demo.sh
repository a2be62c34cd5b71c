. "$(dirname "$0")/common.sh"
use_r
ensure_torchmem
Rscript inst/examples/demo.R "$root/demo.png"
