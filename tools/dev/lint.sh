# Style on all code; static analysis on the source.
. "$(dirname "$0")/common.sh"
use_private_tools
ensure_environment lint
ensure_torchmem

# shellcheck disable=SC2046
expect clang-format "$build/lint/bin/clang-format" --dry-run --Werror $(own_files '*.cpp' '*.h')
# shellcheck disable=SC2046
expect lintr Rscript tools/dev/lint.R "$jobs" $(own_files '*.R' 'vignettes/source/*')

tidy() {
  local gcc=$build/main toolkit=$build/cuda/targets/x86_64-linux/include pattern='^src/libtorch/.*/cuda/'
  [ -d "$toolkit" ] && pattern='^$'
  # shellcheck disable=SC2046
  translation_units | grep -v "$pattern" | xargs -P "$jobs" -I{} "$build/lint/bin/clang-tidy" --quiet {} -- \
    -std=c++17 -Isrc -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE $(libtorch_headers) $(r_headers) -isystem "$toolkit" \
    --target=x86_64-conda-linux-gnu --gcc-toolchain="$gcc" --sysroot="$gcc/x86_64-conda-linux-gnu/sysroot"
}
expect clang-tidy tidy
tally
