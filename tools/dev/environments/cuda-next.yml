# A later LibTorch and CUDA than R torch's, of which only the headers are used.
channels: [conda-forge, nodefaults]
dependencies:
  - libtorch=2.12=cpu*
  - cuda-version=13.0
  - cuda-crt-dev_linux-64
  - cuda-cudart-dev
  - cuda-nvrtc-dev
