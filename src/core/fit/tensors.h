// The fit on tensors. Like the op, it is written once, as templates over the tensor type.
//
// Beside what convlstm/op/tensors.h asks, `Tensor` has these of at::Tensor's members: detach,
// contiguous, expand, unsqueeze, select, masked_fill, isnan, abs, log_softmax, clamp_min, sum,
// norm, add_ and div_.
#pragma once

#include "core/convlstm/op/tensors.h"
#include "core/fit/arrays.h"

namespace torchmem::fit {

struct AdamStep {
  double learning_rate;
  // The defaults of torch's optim_adam().
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
};

// Each tensor type specialises this. It derives from the op's Adapter, and adds
//
//   Stack                                the op's, for which there is a run_stack()
//   keep_prepared_weights(stack)         until the next call, if the host can
//   abs(tensor), softplus(tensor), stack(parts, dim), where(condition, yes, no)
//   grid_mean(tensor)                    over the last two dimensions, which stay
//   require_gradient(weight)
//   Autograd(is_enabled)                 sets the mode while it lives
//   gradients(loss, weights)
//   adam(weights, gradients, mean, variance, steps, AdamStep)
template <class Tensor>
struct Adapter;

// A tensor on `device`, whose values fill(floats) writes. It does not wait for the work that is
// queued there: CUDA has read pageable memory by the time that an asynchronous copy returns.
template <class Tensor, class Fill>
Tensor upload(const Sizes& sizes, const std::string& device, const Fill& fill) {
  Tensor values = Adapter<Tensor>::new_floats(sizes);
  fill(Adapter<Tensor>::view(values, convlstm::Leading::kNone).frame());
  if (device == "cpu") return values;
  Tensor moved = Adapter<Tensor>::new_floats(sizes, device);
  moved.copy_(values, /*non_blocking=*/device != "mps");
  return moved;
}

// Undefined for an array that is absent.
template <class Tensor>
Tensor upload(const Array& array, const std::string& device) {
  if (!array.defined()) return {};
  return upload<Tensor>(array.sizes, device, [&](float* to) { read_floats(array, to); });
}

// The chosen rows, scaled.
template <class Tensor>
Tensor upload(const Source& source, const Sizes& rows, const std::string& device) {
  Sizes sizes = source.values.sizes;
  sizes[0] = static_cast<Index>(rows.size());
  return upload<Tensor>(sizes, device, [&](float* to) { gather(source, rows, to); });
}

template <class Tensor>
Floats download(const Tensor& tensor) {
  const Sizes sizes = Adapter<Tensor>::sizes(tensor);
  const Tensor copy = Adapter<Tensor>::new_floats(sizes);
  copy.copy_(tensor.detach());
  const convlstm::View all = Adapter<Tensor>::view(copy, convlstm::Leading::kNone);
  return {sizes, {all.frame(), all.frame() + all.size}};
}

}  // namespace torchmem::fit
