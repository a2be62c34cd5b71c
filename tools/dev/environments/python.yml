# The benchmark's rival. torch.compile needs a compiler.
channels: [conda-forge, nodefaults]
dependencies:
  - pytorch=2.8.0=cpu_mkl*
  - gxx_linux-64=14
