name: check

on:
  push:
    branches: [main]
  pull_request:

jobs:
  # The official R torch and its LibTorch: the full build, or the portable one on Windows.
  torch:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, r: release }
          - { os: ubuntu-latest, r: "4.2" }
          - { os: macos-latest, r: release }
          - { os: windows-latest, r: release }
    runs-on: ${{ matrix.os }}
    env:
      TORCHMEM_BUILD: ${{ startsWith(matrix.os, 'windows') && 'portable' || 'full' }}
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

  # The standalone build, the C++ tests, CUDA without a GPU, sanitizers and linters.
  standalone:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/run
