// Workspace for the CPU kernels.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/convlstm/cpu/parallel.h"
#include "core/memory/pages.h"

namespace torchmem::convlstm::cpu {

// Floats from torch's allocator, so that they are counted and cached like any tensor.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index size)
      : tensor_(memory::large_empty({size}, at::kFloat)), data_(tensor_.data_ptr<float>()) {}
  float* data() const { return data_; }
  const at::Tensor& tensor() const { return tensor_; }

 private:
  at::Tensor tensor_;
  float* data_ = nullptr;
};

inline Buffer zeros(Index size, int threads) {
  constexpr Index kWorthSplitting = Index{1} << 16;
  Buffer buffer(size);
  for_ranges(size > kWorthSplitting ? threads : 1, size, [&](Index begin, Index end) {
    std::fill(buffer.data() + begin, buffer.data() + end, 0.0F);
  });
  return buffer;
}

inline float* floats_or_null(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<float>() : nullptr;
}

template <class Float>
Float* offset_or_null(Float* base, Index offset) {
  return base != nullptr ? base + offset : nullptr;
}

}  // namespace torchmem::convlstm::cpu
