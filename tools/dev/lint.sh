# Style on all code; static analysis on the source.
. "$(dirname "$0")/common.sh"
use_private_tools
export MAKEFLAGS=-j$jobs
ensure_environment lint
ensure_torchmem

own_files() { git ls-files --cached --others --exclude-standard "$@" | grep -v RcppExports; }

# shellcheck disable=SC2046
expect clang-format "$build/lint/bin/clang-format" --dry-run --Werror $(own_files '*.cpp' '*.h')
# shellcheck disable=SC2046
expect lintr Rscript -e 'lints <- lapply(commandArgs(TRUE), lintr::lint); invisible(lapply(Filter(length, lints), print)); quit(status = any(lengths(lints) > 0))' \
  $(own_files '*.R' 'vignettes/source/*')

tidy() {
  local gcc=$build/main toolkit=$build/cuda/targets/x86_64-linux/include pattern='^src/libtorch/.*/cuda/'
  [ -d "$toolkit" ] && pattern='^$'
  own_files 'src/*.cpp' | grep -v "$pattern" | xargs -P "$jobs" -I{} "$build/lint/bin/clang-tidy" --quiet {} -- \
    -std=c++17 -Isrc -DR_NO_REMAP -DSTRICT_R_HEADERS -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE \
    --target=x86_64-conda-linux-gnu --gcc-toolchain="$gcc" --sysroot="$gcc/x86_64-conda-linux-gnu/sysroot" \
    -isystem "$gcc/include" -isystem "$gcc/include/torch/csrc/api/include" -isystem "$gcc/lib/R/include" \
    -isystem "$gcc/lib/R/library/Rcpp/include" -isystem "$build/library/torch/include" -isystem "$toolkit"
}
expect clang-tidy tidy
tally
