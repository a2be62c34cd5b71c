# The newest R, with its own compilers. It is not pinned, on purpose.
channels: [conda-forge, nodefaults]
dependencies:
  - r-base>=4.6
