#include "core/cuda/libraries.h"

#include <cstdint>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace torchmem::cuda {
namespace {

#ifdef _WIN32
constexpr const char* kDriver = "nvcuda.dll";
constexpr const char* kTorchCuda = "torch_cuda.dll";
constexpr const char* kNvrtcNames[] = {"nvrtc64_120_0.dll", "nvrtc64_130_0.dll",
                                       "nvrtc64_112_0.dll"};

void* open(const char* name) { return LoadLibraryA(name); }
void* find_loaded(const char* name) { return GetModuleHandleA(name); }
void* look_up(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}
#else
constexpr const char* kDriver = "libcuda.so.1";
constexpr const char* kTorchCuda = "libtorch_cuda.so";
constexpr const char* kNvrtcNames[] = {"libnvrtc.so.12", "libnvrtc.so.13", "libnvrtc.so.11.2"};

void* open(const char* name) { return dlopen(name, RTLD_LAZY | RTLD_LOCAL); }
void* find_loaded(const char* name) { return dlopen(name, RTLD_LAZY | RTLD_NOLOAD); }
void* look_up(void* library, const char* name) { return dlsym(library, name); }
#endif

std::vector<std::string>& suggested() {
  static std::vector<std::string> files;
  return files;
}

void* open_driver() {
  void* library = open(kDriver);
  if (library == nullptr) throw Failure("NVIDIA's driver (", kDriver, ") was not found");
  return library;
}

void* open_nvrtc() {
  std::vector<std::string> files = suggested();
  files.insert(files.end(), std::begin(kNvrtcNames), std::end(kNvrtcNames));
  for (const std::string& file : files) {
    void* library = open(file.c_str());
    if (library != nullptr && look_up(library, "nvrtcVersion") != nullptr) return library;
  }
  throw Failure("NVRTC (", kNvrtcNames[0], ") is neither with LibTorch nor on the search path");
}

template <class Function>
void bind(Function& function, void* library, const char* name) {
  function = reinterpret_cast<Function>(look_up(library, name));
  if (function == nullptr) throw Failure("this version of CUDA lacks ", name);
}

#define TORCHMEM_BIND(name, ...) bind(table.name, library, #name);

}  // namespace

const Driver& driver() {
  static const Driver loaded = [] {
    void* library = open_driver();
    Driver table{};
    TORCHMEM_DRIVER_FUNCTIONS(TORCHMEM_BIND)
    if (const int status = table.cuInit(0)) throw Failure("cuInit gave error ", status);
    return table;
  }();
  return loaded;
}

const GraphDriver& graph_driver() {
  static const GraphDriver loaded = [] {
    void* library = open_driver();
    GraphDriver table{};
    TORCHMEM_GRAPH_FUNCTIONS(TORCHMEM_BIND)
    return table;
  }();
  return loaded;
}

void check_driver(int status, const char* what) {
  if (status == 0) return;
  const char* text = nullptr;
  driver().cuGetErrorString(status, &text);
  throw Failure("the driver refused to ", what, ": ", text != nullptr ? text : "unknown error",
                " (", status, ")");
}

const Nvrtc& nvrtc() {
  static const Nvrtc loaded = [] {
    void* library = open_nvrtc();
    Nvrtc table{};
    TORCHMEM_NVRTC_FUNCTIONS(TORCHMEM_BIND)
    return table;
  }();
  return loaded;
}

void suggest_nvrtc(std::vector<std::string> files) { suggested() = std::move(files); }

void* current_stream(int device) {
  // It is part of LibTorch's stable C interface, so every build can call it.
  static const auto ask = [] {
    std::int32_t (*function)(std::int32_t, void**) = nullptr;
    if (void* library = find_loaded(kTorchCuda)) {
      bind(function, library, "aoti_torch_get_current_cuda_stream");
    }
    return function;
  }();
  void* stream = nullptr;  // the default one, in a process without torch
  if (ask != nullptr && ask(device, &stream) != 0) throw Failure("LibTorch gave no CUDA stream");
  return stream;
}

}  // namespace torchmem::cuda
