# Writes the text of the headers that NVRTC compiles into a source file, and sets `kernel_headers` to
# its path. tools/configure/makevars.R does the same for R's build.
get_filename_component(root "${CMAKE_CURRENT_LIST_DIR}/../../src" ABSOLUTE)
file(GLOB names CONFIGURE_DEPENDS RELATIVE "${root}" "${root}/core/kernels/cuda/*.h" "${root}/core/kernels/cells/*.h")
set(entries "")
foreach(name ${names})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${root}/${name}")
  file(READ "${root}/${name}" text)
  string(APPEND entries "{\"${name}\", R\"header(${text})header\"},\n")
endforeach()

set(kernel_headers "${CMAKE_CURRENT_BINARY_DIR}/kernel_headers.cpp")
file(CONFIGURE OUTPUT "${kernel_headers}" @ONLY CONTENT [[
#include "core/cuda/compiler.h"
const std::vector<torchmem::cuda::Header>& torchmem::cuda::kernel_headers() {
static const std::vector<Header> headers{@entries@};
return headers;
}
]])
