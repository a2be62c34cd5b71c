# NVRTC and CUDA's headers. card.sh adds a LibTorch for CUDA, for the sake of its allocator, without its
# dependencies, which are gigabytes of GPU libraries.
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-version=12.8
  - cuda-nvrtc-dev=12.8
  - cuda-crt-dev_linux-64=12.8
  - cuda-cudart-dev=12.8
  # For the test of gpu_check.py.
  - python=3.12
