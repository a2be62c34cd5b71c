# R, compilers, LibTorch and the test tools, for a machine without a working R torch.
channels: [conda-forge, nodefaults]
dependencies:
  - r-base=4.4.3
  - libtorch=2.8.0=cpu_mkl*
  - gxx_linux-64=14
  - gcc_linux-64=14
  - make=4.4
  - cmake=4
  - ninja=1.13
  - ccache=4
  - catch2=2.13
  - patchelf
  - mimalloc=3.1
  - pandoc=3
  - r-rcpp=1.1
  - r-cli=3.6
  - r-rlang=1
  - r-withr=3
  - r-ps=1
  - r-testthat=3.3
  - r-lintr=3.3
  - r-roxygen2=7.3
  - r-knitr=1
  - r-rmarkdown=2
  - r-remotes=2
  - r-terra=1.9
  - r-stars=0.7
  - r-mirai=2
  # The torch package imports these.
  - r-bit64
  - r-callr
  - r-coro
  - r-desc
  - r-glue
  - r-jsonlite
  - r-magrittr
  - r-r6
  - r-scales
