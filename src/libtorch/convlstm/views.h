// Between LibTorch's tensors and the core's views.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/convlstm/view.h"

namespace torchmem::convlstm {

Type type_of(at::ScalarType dtype);
at::ScalarType dtype_of(Type type);

// `tensor`, copied only if view_of() cannot take it. In all of these, undefined stays undefined.
at::Tensor with_dense_frames(const at::Tensor& tensor, Leading leading);

// The tensor must outlive the view.
View view_of(const at::Tensor& tensor, Leading leading);

// (samples, steps, size), for any part of what view_of() or a TensorHost has given.
at::Tensor tensor_of(const View& view);

}  // namespace torchmem::convlstm
