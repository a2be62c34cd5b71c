// Stands in for the library that NVRTC opens when it first compiles. Only its name matters.
