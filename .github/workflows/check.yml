name: check

on:
  push:
    branches: [main]
  pull_request:

jobs:
  # The official R torch and its LibTorch. Windows has only the portable build.
  torch:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, r: release, build: full }
          - { os: ubuntu-latest, r: "4.2", build: full }
          - { os: ubuntu-latest, r: release, build: portable }
          - { os: macos-latest, r: release, build: full }
          - { os: macos-latest, r: release, build: portable }
          - { os: windows-latest, r: release, build: portable }
          - { os: windows-latest, r: "4.3", build: portable }
    runs-on: ${{ matrix.os }}
    env:
      TORCHMEM_BUILD: ${{ matrix.build }}
    steps:
      - uses: actions/checkout@v4
      - uses: r-lib/actions/setup-pandoc@v2
      - uses: r-lib/actions/setup-r@v2
        with:
          r-version: ${{ matrix.r }}
          use-public-rspm: true
      - uses: r-lib/actions/setup-r-dependencies@v2
        with:
          extra-packages: any::rcmdcheck
      - run: Rscript -e "torch::install_torch()"
      - uses: r-lib/actions/check-r-package@v2

  # A package that was installed before install_torch() must fuse afterwards, with no new install.
  installed-first:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: r-lib/actions/setup-r@v2
        with:
          use-public-rspm: true
      - uses: r-lib/actions/setup-r-dependencies@v2
        with:
          extra-packages: local::.
      - run: Rscript -e "torch::install_torch()"
      - run: testthat::test_dir("tests/testthat", package = "torchmem", load_package = "installed")
        shell: Rscript {0}

  # The standalone build, the C++ tests, other platforms in emulation, CUDA without a GPU, sanitizers and linters.
  standalone:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/run
