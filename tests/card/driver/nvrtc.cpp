// Stands in for NVRTC. It passes the source through, for driver.cpp to emulate. The real one
// compiles the same sources in tests/core/nvrtc.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "core/cuda/libraries.h"
#include "faults.h"

namespace {

constexpr int kCompilationError = 6;
constexpr int kBuiltinFailure = 7;
constexpr int kArchitectures[] = {50, 52, 60, 61, 70, 75, 80, 86, 89, 90};

struct Program {
  std::string source, log;
};

Program& program(void* handle) { return *static_cast<Program*>(handle); }

int measure(const std::string& text, std::size_t* size) {
  *size = text.size() + 1;
  return 0;
}

int give(const std::string& text, char* out) {
  std::memcpy(out, text.c_str(), text.size() + 1);
  return 0;
}

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 8;
  return 0;
}

int nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(kArchitectures);
  return 0;
}

int nvrtcGetSupportedArchs(int* all) {
  std::copy(std::begin(kArchitectures), std::end(kArchitectures), all);
  return 0;
}

int nvrtcCreateProgram(void** handle, const char* source, const char* /*name*/, int /*headers*/,
                       const char* const* /*texts*/, const char* const* /*names*/) {
  *handle = new Program{source, ""};
  return 0;
}

int nvrtcDestroyProgram(void** handle) {
  delete &program(*handle);
  return 0;
}

int nvrtcCompileProgram(void* handle, int /*count*/, const char* const* /*options*/) {
  // As the real one does. The rpath of this library is its own folder.
  if (dlopen("libnvrtc-builtins.so.12.8", RTLD_LAZY) == nullptr) {
    program(handle).log = "nvrtc: error: failed to open libnvrtc-builtins.so.12.8.\n";
    return kBuiltinFailure;
  }
  if (!card::has_fault("compile", program(handle).source)) return 0;
  program(handle).log = "torchmem.cu(1): error: a {simulated} fault\n";
  return kCompilationError;
}

int nvrtcGetProgramLogSize(void* p, std::size_t* size) { return measure(program(p).log, size); }
int nvrtcGetProgramLog(void* p, char* out) { return give(program(p).log, out); }
int nvrtcGetCUBINSize(void* p, std::size_t* size) { return measure(program(p).source, size); }
int nvrtcGetCUBIN(void* p, char* out) { return give(program(p).source, out); }
int nvrtcGetPTXSize(void* p, std::size_t* size) { return nvrtcGetCUBINSize(p, size); }
int nvrtcGetPTX(void* p, char* out) { return nvrtcGetCUBIN(p, out); }

}  // extern "C"

#define SAME_TYPE(name, ...) \
  static_assert(std::is_same_v<decltype(&name), decltype(torchmem::cuda::Nvrtc::name)>);
TORCHMEM_NVRTC_FUNCTIONS(SAME_TYPE)
