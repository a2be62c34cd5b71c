# Shared by the scripts in this folder. Everything that they make goes under .build/.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$root/.build
jobs=$(getconf _NPROCESSORS_ONLN)
cd "$root"
# This script's counts, a file for each check.
results=$build/results/$(basename "$0" .sh)
rm -rf "$results"
mkdir -p "$build/library" "$build/logs" "$results"

say() { printf '==> %s\n' "$*"; }

fail() {
  printf 'Error: %s\n' "$*" >&2
  exit 1
}

# logged NAME COMMAND...: prints a dot every few seconds, and the output only on failure.
logged() {
  local log=$build/logs/$1.log status=0 ticker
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

tally() {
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
  local prefix=$build/$1 recipe=tools/dev/environments/$1.yml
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

# Puts the private R, compilers and LibTorch first, and hides the user's own R set-up.
use_private_tools() {
  ensure_environment main
  export PATH=$build/main/bin:$PATH LIBTORCH_HOME=$build/main CXX=x86_64-conda-linux-gnu-g++
  export R_LIBS=$build/library R_LIBS_USER=$build/library R_LIBS_SITE=$build/main/lib/R/library
  export R_ENVIRON_USER=/dev/null R_PROFILE_USER=/dev/null R_MAKEVARS_USER=$root/tools/dev/ccache.mk
  export CCACHE_DIR=$build/ccache CCACHE_NOHASHDIR=1 CMAKE_CXX_COMPILER_LAUNCHER=ccache
  export CMAKE_PREFIX_PATH=$build/main CMAKE_GENERATOR=Ninja TORCHMEM_BUILD=standalone TORCH_INSTALL=0
  export PROJ_DATA=$build/main/share/proj GDAL_DATA=$build/main/share/gdal
  unset TORCH_HOME R_HOME
}

# The R on the PATH if its torch works, and else the private one.
use_r() {
  export MAKEFLAGS=-j$jobs
  if r_has_torch; then
    export R_LIBS=$build/library${R_LIBS:+:$R_LIBS}
  elif can_make_environments; then
    use_private_tools
  else
    fail "found neither an R with a working torch, nor a way to make one.
  Either run install.packages(\"torch\") and torch::install_torch() in R,
  or, on x86-64 Linux, install micromamba, mamba or conda. Then run make clean."
  fi
}

# ensure_packages NAME...: installs the missing or outdated ones from CRAN into .build/library.
ensure_packages() {
  local missing
  missing=$(Rscript "$root/tools/dev/missing-packages.R" "$root/DESCRIPTION" "$@")
  [ -z "$missing" ] && return
  say "Installing from CRAN: $missing"
  rm -rf "$build"/library/00LOCK*
  # shellcheck disable=SC2086
  logged packages Rscript tools/dev/install-packages.R $missing
}

ensure_torch() {
  # The standalone build needs torch's headers and never runs its code, so it goes unoptimised.
  r_has_torch || R_MAKEVARS_USER=$root/tools/dev/unoptimised.mk ensure_packages torch
  ensure_packages Rcpp cli rlang withr
}

ensure_torchmem() {
  local stamp=$build/library/torchmem/DESCRIPTION
  ensure_torch
  if [ -f "$stamp" ] && [ -z "$(find DESCRIPTION NAMESPACE R inst man src tools/configure -type f -newer "$stamp" | head -n 1)" ]; then
    return
  fi
  say "Building torchmem"
  rm -rf "$build/library/00LOCK-torchmem"
  logged torchmem R CMD INSTALL --library="$build/library" .
  grep '^torchmem:' "$build/logs/torchmem.log"
}

# Copies the sources alone. R CMD build would copy all of .build/ before it ignored it.
copy_sources() {
  mkdir -p "$1" &&
    (cd "$root" && git ls-files -z --cached --others --exclude-standard | tar -c --null -T -) | tar -x -C "$1"
}

# Builds the source package in the current folder.
build_tarball() {
  say "Building the source package"
  rm -rf "$build/package"
  copy_sources "$build/package"
  logged tarball R CMD build "$build/package"
}

# build_core FOLDER TARGETS [CMAKE OPTIONS...]
build_core() {
  local name=$1 targets=$2
  shift 2
  say "Building $targets in .build/$name"
  logged "configure-$name" cmake -S . -B "$build/$name" "$@"
  # shellcheck disable=SC2086
  logged "build-$name" cmake --build "$build/$name" --parallel "$jobs" --target $targets
}

# [targets=NAMES] build_core_tests FOLDER [CMAKE OPTIONS...]: builds tests/core, which needs no LibTorch.
build_core_tests() {
  local name=$1
  shift
  say "Building the core's tests in .build/$name"
  logged "configure-$name" cmake -S tests/core -B "$build/$name" "$@"
  # shellcheck disable=SC2086
  logged "build-$name" cmake --build "$build/$name" --parallel "$jobs" --target ${targets:-core_tests}
}

# run_doctest NAME COMMAND...: runs doctest's tests and records their counts.
run_doctest() {
  local name=$1 log=$build/logs/$1.log status=0 passed failed skipped
  shift
  say "Running $name"
  timeout 600 "$@" --no-colors >"$log" 2>&1 || status=$?
  cat "$log"
  read -r passed failed skipped < <(awk '/test cases:/ { p = $6; f = $9; s = $12 } END { print p + 0, f + 0, s + 0 }' "$log")
  # A crash or a sanitizer's report is a failure that no case owns.
  record "$name" "$passed" $((failed == 0 && (status != 0 || passed == 0) ? 1 : failed)) "$skipped"
}

# run_catch NAME PROGRAM [ARGUMENTS...]: runs Catch2 tests and records their counts.
run_catch() {
  local name=$1 log=$build/logs/$1.log status=0 passed
  shift
  say "Running $name"
  "$@" --reporter automake --reporter "console::out=$log" >"$log.cases" || status=$?
  cat "$log"
  passed=$(grep -c ': PASS ' "$log.cases" || true)
  # A crash or a sanitizer's report is a failure that no case owns.
  record "$name" "$passed" "$(grep -c ': FAIL ' "$log.cases" | awk -v s="$status" '{ print ($1 == 0 && s != 0) ? 1 : $1 }' || true)" 0
}
