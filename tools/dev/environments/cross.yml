# A compiler for Windows on the UCRT, as in Rtools, and zig, whose clang has macOS's headers and libc++.
channels: [conda-forge, nodefaults]
dependencies:
  - gxx_impl_win-64=14
  - zig=0.15
