# Shared by the scripts in this folder. Everything that they make goes under .build/.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$root/.build
jobs=$(getconf _NPROCESSORS_ONLN)
cd "$root"
# This script's logs and counts, a file for each check.
logs=$build/logs/$(basename "$0" .sh)
results=$build/results/$(basename "$0" .sh)
rm -rf "$results"
mkdir -p "$build/library" "$logs" "$results"

say() { printf '==> [%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*"; }

fail() {
  printf 'Error: %s\n' "$*" >&2
  exit 1
}

# logged NAME COMMAND...: prints a dot every few seconds, and the output only on failure.
logged() {
  local log=$logs/$1.log status=0 ticker
  shift
  (while sleep 5; do printf .; done) 2>/dev/null &
  ticker=$!
  "$@" >"$log" 2>&1 || status=$?
  kill "$ticker" 2>/dev/null || true
  printf '\n'
  if [ "$status" -ne 0 ]; then
    tail -n 60 "$log" >&2
    fail "that step failed; its whole output is in $log"
  fi
}

# record NAME PASSED FAILED SKIPPED: adds to the counts that `tally` prints.
record() {
  echo "$2 $3 $4" >"$results/$1"
}

# expect NAME COMMAND...: runs a command as one test.
expect() {
  local name=$1
  shift
  say "$name"
  if (logged "$name" "$@"); then record "$name" 1 0 0; else record "$name" 0 1 0; fi
}

# The checks that have failed, and then the counts.
tally() {
  awk '$2 > 0 { sub(".*/", "", FILENAME); print "Failed: " FILENAME }' "$results"/*
  cat "$results"/* | awk '{ p += $1; f += $2; s += $3 }
    END { printf "%d passed, %d failed, %d skipped\n", p, f, s; exit f > 0 }'
}

# ensure_debian_packages NAME...: installs those that are missing.
ensure_debian_packages() {
  local name missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get)
  command -v dpkg-query >/dev/null || fail "this needs Debian or Ubuntu, for the packages $*"
  for name; do
    [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$name" 2>/dev/null)" = installed ] || missing+=("$name")
  done
  [ ${#missing[@]} = 0 ] && return
  say "Installing from Debian: ${missing[*]}"
  [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
  logged apt-update "${apt[@]}" update
  logged apt-install "${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
}

conda_tool() {
  command -v micromamba || command -v mamba || command -v conda
}

can_make_environments() {
  [ "$(uname -sm)" = "Linux x86_64" ] && conda_tool >/dev/null
}

# Makes .build/NAME from environments/NAME.yml, unless a finished one has the same recipe.
ensure_environment() {
  local prefix=$build/$1 recipe=$root/tools/dev/environments/$1.yml
  cmp -s "$recipe" "$prefix/recipe.yml" && return
  can_make_environments || fail "the $1 tools come from conda-forge: that needs micromamba, mamba or conda, on x86-64 Linux"
  say "Making the private environment $prefix"
  rm -rf "$prefix"
  logged "environment-$1" "$(conda_tool)" env create --yes --prefix "$prefix" --file "$recipe"
  cp "$recipe" "$prefix/recipe.yml"
}

# Asked once: loading torch takes seconds. `make clean` forgets the answer.
r_has_torch() {
  local answer=$build/has-torch
  if [ ! -f "$answer" ]; then
    if TORCH_INSTALL=0 Rscript -e 'torch::torch_zeros(1)' >/dev/null 2>&1; then echo yes; else echo no; fi >"$answer.new"
    mv "$answer.new" "$answer"
  fi
  [ "$(cat "$answer")" = yes ]
}

# The folder of R torch's runtime, where r_has_torch.
torch_runtime() { Rscript -e 'source("R/libtorch.R"); cat(torch_runtime_home())'; }

# Puts the private R, compilers and LibTorch first, and hides the user's own R set-up.
use_private_tools() {
  ensure_environment main
  export PATH=$build/main/bin:$PATH LIBTORCH_HOME=$build/main CXX=x86_64-conda-linux-gnu-g++
  export CC=x86_64-conda-linux-gnu-gcc
  export R_LIBS=$build/library R_LIBS_USER=$build/library R_LIBS_SITE=$build/main/lib/R/library
  export R_ENVIRON_USER=/dev/null R_PROFILE_USER=/dev/null R_MAKEVARS_USER=$root/tools/dev/ccache.mk
  export MAKEFLAGS=-j$jobs CCACHE_DIR=$build/ccache CCACHE_NOHASHDIR=1
  export CMAKE_PREFIX_PATH=$build/main CMAKE_GENERATOR=Ninja TORCHMEM_BUILD=standalone TORCH_INSTALL=0
  export PROJ_DATA=$build/main/share/proj GDAL_DATA=$build/main/share/gdal
  unset TORCH_HOME R_HOME
}

# The R on the PATH if its torch works, and else the private one.
use_r() {
  export MAKEFLAGS=-j$jobs
  if r_has_torch; then
    # Apart from the private R's, which the C++ checks fill beside it.
    mkdir -p "$build/own-library"
    export R_LIBS=$build/own-library${R_LIBS:+:$R_LIBS}
  elif can_make_environments; then
    use_private_tools
  else
    fail "found neither an R with a working torch, nor a way to make one.
  Either run install.packages(\"torch\") and torch::install_torch() in R,
  or, on x86-64 Linux, install micromamba, mamba or conda. Then run make clean."
  fi
}

# ensure_packages NAME...: installs the missing or outdated ones from CRAN into R's first library.
ensure_packages() {
  local missing
  missing=$(Rscript "$root/tools/dev/missing-packages.R" "$root/DESCRIPTION" "$@")
  [ -z "$missing" ] && return
  say "Installing from CRAN: $missing"
  rm -rf "${R_LIBS%%:*}"/00LOCK*
  # shellcheck disable=SC2086
  logged packages Rscript "$root/tools/dev/install-packages.R" $missing
}

# ensure_torch_headers LIBRARY: the parts of the private R's torch that torchmem needs where there is no runtime.
# That saves another R minutes of compiling code that would never run.
ensure_torch_headers() {
  mkdir -p "$1/torch" && cp -r "$build"/library/torch/{DESCRIPTION,NAMESPACE,Meta,include} "$1/torch"
}

ensure_torch() {
  # Only the private R lacks it. The standalone build needs torch's headers and never runs its code, so it goes unoptimised.
  R_MAKEVARS_USER=$root/tools/dev/unoptimised.mk ensure_packages torch
  ensure_packages Rcpp cli rlang withr
}

ensure_torchmem() {
  local library=${R_LIBS%%:*}
  local stamp=$library/torchmem/DESCRIPTION
  ensure_torch
  if [ -f "$stamp" ] && [ -z "$(find DESCRIPTION NAMESPACE R inst man src tools/configure -type f -newer "$stamp" | head -n 1)" ]; then
    return
  fi
  say "Building torchmem"
  rm -rf "$library/00LOCK-torchmem"
  logged torchmem R CMD INSTALL --library="$library" .
  grep '^torchmem:' "$logs/torchmem.log"
}

# own_files PATTERN...: those that are not generated.
own_files() { git ls-files --cached --others --exclude-standard "$@" | grep -v '/exports[.]'; }

# The translation units that ensure_torchmem's configure wrote, and every source that is in none of them.
translation_units() {
  ls src/generated/UnifiedSource_*.cpp
  own_files 'src/*.cpp' | grep -vFf <(sed -n 's/^#include "\(.*\)".*/\1/p' src/generated/UnifiedSource_*.cpp)
}

# The options with which another compiler than R's finds the private R's headers, and LibTorch's.
r_headers() {
  echo -DR_NO_REMAP -DSTRICT_R_HEADERS -isystem "$build/main/lib/R/include" \
    -isystem "$build/main/lib/R/library/Rcpp/include" -isystem "$build/library/torch/include"
}
libtorch_headers() { echo -isystem "$build/main/include" -isystem "$build/main/include/torch/csrc/api/include"; }

# Copies the sources alone. R CMD build would copy all of .build/ before it ignored it.
copy_sources() {
  # A copy is kept for its objects, but not for the sources that have since been deleted.
  mkdir -p "$1" && find "$1" \( -name '*.cpp' -o -name '*.R' \) -not -path '*/src/generated/*' -delete &&
    (cd "$root" && git ls-files -z --cached --others --exclude-standard | tar -c --null -T -) | tar -x -C "$1"
}

# build_tarball [OPTIONS...]: builds the source package in the current folder.
build_tarball() {
  local copy=$build/package-for-${results##*/}
  say "Building the source package"
  rm -rf "$copy"
  copy_sources "$copy"
  logged tarball R CMD build "$@" "$copy"
}

# build_cpp FOLDER TARGETS [CMAKE OPTIONS...]
build_cpp() {
  local name=$1 targets=$2
  shift 2
  say "Building $targets in .build/$name"
  logged "configure-$name" cmake -S . -B "$build/$name" "$@"
  # shellcheck disable=SC2086
  logged "build-$name" cmake --build "$build/$name" --parallel "$jobs" --target $targets
}

# run_ctest FOLDER LABELS [CTEST OPTIONS...]: runs the tests whose labels match, and records their counts.
# CTest's exit status is the judge. None of these tests may skip.
run_ctest() {
  local report=$logs/ctest-$1.xml status=0 total failed
  say "Running the C++ tests in .build/$1"
  : >"$report"
  # Idle OpenMP teams would spin on the cores of the tests beside them.
  OMP_WAIT_POLICY=passive ctest --test-dir "$build/$1" --label-regex "^($2)$" --parallel "$jobs" --progress \
    --no-tests=error --output-on-failure --output-junit "$report" "${@:3}" || status=$?
  total=$(grep -c '<testcase ' "$report") || total=0
  failed=$((total - $(grep -c '<testcase .* status="run"' "$report" || true)))
  record "ctest-$1" $((total - failed)) $((status != 0 && failed == 0 ? 1 : failed)) 0
}

# run_testthat NAME HAS [FILTER]: runs the R tests on the torchmem that R finds. HAS names what this set-up
# provides, in the words of run-testthat.R. A test that skips for want of any of that counts as failed.
run_testthat() {
  say "Running the R tests: $1"
  record "$1" 0 1 0
  R_USER_CACHE_DIR=$build/cache ${runner:-} Rscript "$root/tools/dev/run-testthat.R" "$results/$1" "${@:2}" |
    grep -v '^$' || true
}
