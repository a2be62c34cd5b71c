// How a stack runs, and what it returns. Nothing here changes a value, rounding aside.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "core/error.h"

namespace torchmem::convlstm {

enum class Memory : std::uint8_t { kAuto, kStore, kRecompute };

enum class Convolution : std::uint8_t {
  kAuto,
  kDirect,    // the faster of kPlanar and kAten: never Winograd
  kWinograd,  // wherever it applies, even if slower
  kPlanar,
  kAten,
};

// On a GPU.
enum class GpuPath : std::uint8_t {
  kAuto,   // the fused kernels, where a trial finds them right and faster
  kFused,  // wherever they apply, even if slower
  kCudnn,
};

struct Options {
  Memory memory = Memory::kAuto;
  Convolution convolution = Convolution::kAuto;
  std::string isa = "auto";  // or the name of one of kernels::supported_kernels()
  GpuPath gpu = GpuPath::kAuto;
};

// Which layers' output sequences are returned. Final states always are.
enum class Returns : std::uint8_t { kAll, kLast, kNone };

// From the names that users know. These throw InputError.
template <class Value>
Value choice_named(const std::string& name, const std::map<std::string, Value>& choices) {
  const auto found = choices.find(name);
  if (found == choices.end()) throw InputError("A ConvLSTM has no such setting as ", name, ".");
  return found->second;
}

Options options_named(const std::string& memory, const std::string& convolution,
                      const std::string& isa, const std::string& gpu = "auto");
Returns returns_named(const std::string& name);

}  // namespace torchmem::convlstm
