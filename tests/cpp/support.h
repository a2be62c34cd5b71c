// Include first: c10 and Catch2 both define CHECK.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include "cases.h"
#include "core/kernels/cpu_kernels.h"
#include "libtorch/memory/memory.h"

#undef CHECK
#include <catch2/catch.hpp>

class Threads {
 public:
  explicit Threads(int count) { at::set_num_threads(count); }
  ~Threads() { at::set_num_threads(saved_); }

 private:
  const int saved_ = at::get_num_threads();
};

inline torchmem::memory::Bytes allocated() {
  return torchmem::memory::manager().stats(torchmem::memory::pool_of(at::kCPU)).allocated;
}

// Each float32 algorithm on each instruction set that this processor has.
inline std::vector<torchmem::convlstm::Options> every_algorithm(torchmem::convlstm::Memory memory) {
  using torchmem::convlstm::Convolution;
  std::vector<torchmem::convlstm::Options> all{{memory, Convolution::kAten, "auto"}};
  for (const auto* kernels : torchmem::kernels::supported_kernels()) {
    all.push_back({memory, Convolution::kWinograd, kernels->isa});
    all.push_back({memory, Convolution::kPlanar, kernels->isa});
  }
  return all;
}

// The name of the backend that one of every_algorithm() asks for.
inline std::string forced_backend(const torchmem::convlstm::Options& how) {
  using torchmem::convlstm::Convolution;
  if (how.convolution == Convolution::kAten) return "aten";
  return how.convolution == Convolution::kWinograd ? "winograd" : "planar";
}
