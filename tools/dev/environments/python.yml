# The benchmark's rivals. torch.compile needs a compiler.
channels: [conda-forge, nodefaults]
dependencies:
  - pytorch=2.8.0=cpu_mkl*
  - gxx_linux-64=14
  - jax=0.9
  - jaxlib=0.9=cpu*
  - onnx=1.20
  - onnxruntime=1.24=*cpu
