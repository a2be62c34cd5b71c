#include "core/cuda/compiler.h"

#include <algorithm>
#include <memory>

#include "core/cuda/libraries.h"

namespace torchmem::cuda {
namespace {

void check_nvrtc(int status, const char* what) {
  if (status != 0) throw Failure("NVRTC gave error ", status, " when asked for ", what);
}

std::string fetch(void* program, int (*get_size)(void*, std::size_t*), int (*get)(void*, char*)) {
  std::size_t size = 0;
  check_nvrtc(get_size(program, &size), "a result's size");
  std::string bytes(size, '\0');
  check_nvrtc(get(program, bytes.data()), "a result");
  return bytes;
}

}  // namespace

std::string KernelSource::text() const {
  std::string numbers;
  for (const int number : spec) numbers += concatenate(number, ", ");
  return concatenate("#include \"core/kernels/cuda/", header, "\"\n",
                     "using namespace torchmem::kernels::gpu;\n",
                     "extern \"C\" __global__ void __launch_bounds__(", threads,
                     resident_blocks > 0 ? concatenate(", ", resident_blocks) : "", ")\n", name(),
                     "(const ", argument_type, " arguments) {\n",           //
                     "  constexpr ", spec_type, " spec{", numbers, "};\n",  //
                     "  ", function, "(spec, arguments);\n}\n");
}

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtc().nvrtcVersion(&major, &minor), "its version");
  return concatenate(major, ".", minor);
}

int target_for(int capability) {
  int count = 0;
  check_nvrtc(nvrtc().nvrtcGetNumSupportedArchs(&count), "its architectures");
  std::vector<int> known(count);
  check_nvrtc(nvrtc().nvrtcGetSupportedArchs(known.data()), "its architectures");
  int target = 0;
  for (const int architecture : known) {
    if (architecture <= capability) target = std::max(target, architecture);
  }
  if (target == 0) throw Failure("NVRTC ", nvrtc_version(), " cannot compile for sm_", capability);
  return target;
}

Binary compile(const KernelSource& source, int capability) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : kernel_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  void* program = nullptr;
  check_nvrtc(api.nvrtcCreateProgram(&program, source.text().c_str(), "torchmem.cu",
                                     static_cast<int>(names.size()), texts.data(), names.data()),
              "a program");
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, api.nvrtcDestroyProgram);

  // Machine code runs on later cards of its own generation, and needs no driver as new as NVRTC.
  const int target = target_for(capability);
  const bool native = target / 10 == capability / 10;
  const std::string architecture = concatenate("-arch=", native ? "sm_" : "compute_", target);
  const char* options[] = {architecture.c_str(), "-std=c++17", "-default-device",
                           "--ptxas-options=-v"};
  const int status = api.nvrtcCompileProgram(program, std::size(options), options);
  std::string log = fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
  log.erase(log.find_last_not_of(std::string("\n\0", 2)) + 1);
  if (status != 0) {
    throw Failure("NVRTC ", nvrtc_version(), " did not compile ", source.function, ": ", log);
  }
  return {native ? fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
                 : fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX),
          log};
}

}  // namespace torchmem::cuda
