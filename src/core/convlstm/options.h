// How a layer runs. Nothing here changes what it computes, rounding aside.
#pragma once

#include <cstdint>
#include <string>

namespace torchmem::convlstm {

namespace generic {
struct GateKernels;
}

enum class Memory : std::uint8_t { kAuto, kStore, kRecompute };

enum class Convolution : std::uint8_t {
  kAuto,
  kDirect,    // the faster of kPlanar and kAten: never Winograd
  kWinograd,  // wherever it applies, even if slower
  kPlanar,
  kAten,
};

struct Options {
  Memory memory = Memory::kAuto;
  Convolution convolution = Convolution::kAuto;
  std::string isa = "auto";  // or the name of one of kernels::supported_kernels()
  const generic::GateKernels* gates = nullptr;  // forces the generic backend, with these
};

}  // namespace torchmem::convlstm
