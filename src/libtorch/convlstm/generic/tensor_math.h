// The gate equations on whole tensors whose last dimension is the channel.
#pragma once

#include <ATen/TensorOperators.h>

#include <optional>

#include "core/convlstm/op/unfused.h"

namespace torchmem::convlstm::generic {

using TensorMath = op::TensorMath<at::Tensor>;
using TensorGates = kernels::Gates<TensorMath>;

inline TensorGates split_gates(const at::Tensor& z) {
  const std::vector<at::Tensor> parts = z.chunk(kernels::kGates, -1);
  return {parts[0], parts[1], parts[2], parts[3]};
}

struct TensorTape {
  TensorGates gates;
  at::Tensor c_prev;
};

inline TensorTape split_tape(const at::Tensor& tape) {
  const std::vector<at::Tensor> parts = tape.chunk(kernels::kTapeValues, -1);
  return {{parts[0], parts[1], parts[2], parts[3]}, parts[4]};
}

// The rows of a (kPeepholes, hidden) tensor, which may be undefined.
class TensorPeepholes {
 public:
  explicit TensorPeepholes(const at::Tensor& weights) {
    if (weights.defined()) rows_ = {weights[0], weights[1], weights[2]};
  }
  const kernels::Peepholes<TensorMath>* get() const { return rows_ ? &*rows_ : nullptr; }

 private:
  std::optional<kernels::Peepholes<TensorMath>> rows_;
};

}  // namespace torchmem::convlstm::generic
