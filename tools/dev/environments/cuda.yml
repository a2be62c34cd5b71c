# NVRTC, CUDA's headers, and what the CPU half of a CUDA LibTorch loads. card.sh adds that LibTorch without
# its other dependencies, which are gigabytes of GPU libraries.
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-version=12.8
  - cuda-nvrtc-dev=12.8
  - cuda-crt-dev_linux-64=12.8
  - cuda-cudart-dev=12.8
  - cuda-cupti=12.8
  - libabseil=20240722
  - libprotobuf=5.28.3
  - libblas=*=*openblas
  - libcblas
  - liblapack
  - llvm-openmp
  - sleef
