# bench.sh SCRIPT [ARGUMENTS...]: runs one of inst/bench. Set TORCHMEM_PYTHON to use your own rivals.
. "$(dirname "$0")/common.sh"
use_r
ensure_torchmem
ensure_packages processx
(
  use_private_tools
  build_cpp cpp "torchmem_bench torchmem_peak" -DLIBTORCH_HOME="$LIBTORCH_HOME"
)
if [ -z "${TORCHMEM_PYTHON:-}" ]; then
  ensure_environment python
  export TORCHMEM_PYTHON=$build/python/bin/python CXX=$build/python/bin/x86_64-conda-linux-gnu-g++
fi
export TORCHMEM_BENCH=$build/cpp/torchmem_bench TORCHMEM_PEAK=$build/cpp/torchmem_peak
Rscript "inst/bench/$1.R" "${@:2}"
