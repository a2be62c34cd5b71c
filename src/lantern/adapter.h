// What the op needs of lantern's tensors. core/convlstm/op/tensors.h describes it.
#pragma once

#include "core/convlstm/host.h"
#include "core/convlstm/op/tensors.h"
#include "lantern/spares.h"
#include "lantern/tensor.h"

namespace torchmem::lantern {

namespace op = convlstm::op;

// Lends the core torch's allocator, so that its workspaces are counted like any tensor.
class TensorHost final : public convlstm::Host {
 public:
  explicit TensorHost(Tensor like) : like_(std::move(like)) {}

  Tensor empty(const Sizes& sizes, Type type) const;
  Tensor new_tape(Index size, Type type) const;
  convlstm::Block allocate(Type type, Index count) override;
  Index headroom(Index wanted) override;

 private:
  Tensor like_;
  std::shared_ptr<WorkspaceLoan> loan_;  // from the first block on
};

using State = op::State<Tensor>;
using Inputs = op::Inputs<Tensor>;
using Outputs = convlstm::LayerResult<Tensor>;

}  // namespace torchmem::lantern

template <>
struct torchmem::convlstm::op::Adapter<torchmem::lantern::Tensor> {
  using Tensor = lantern::Tensor;
  using Tensors = lantern::Tensors;
  using Host = lantern::TensorHost;

  static Sizes sizes(const Tensor& tensor) { return tensor.sizes(); }
  static Tensor to(const Tensor& tensor, Type type) { return tensor.to(type); }
  static Tensor with_dense_frames(const Tensor& tensor, Leading leading) {
    return tensor.with_dense_frames(leading);
  }
  static View view(const Tensor& tensor, Leading leading) { return tensor.view(leading); }
  static Type type(const Tensor& tensor) { return tensor.type().value_or(Type::kFloat32); }
  static std::optional<Type> autocast_type(const Tensor& weight) {
    return lantern::autocast_type(weight);
  }
  // R has compared the devices and the types, to choose this route.
  static void check_like(const std::string& /*name*/, const Tensor& /*tensor*/,
                         const Tensor& /*weight*/, bool /*is_cell*/) {}

  static Tensor new_floats(const Sizes& sizes, const std::string& device = "cpu") {
    return lantern::new_floats(sizes, device);
  }
  static Tensor indices(const Sizes& values, const Tensor& like) {
    return like.new_indices(values);
  }
  static Tensor cat(const Tensors& parts, Index dim) { return lantern::cat(parts, dim); }
  static Tensor pad(const Tensor& tensor, const Sizes& widths) { return tensor.pad(widths); }
  static Tensor dropout(const Tensor& tensor, double probability) {
    return tensor.dropout(probability);
  }
  static Tensor convolve(const Tensor& image, const Tensor& weight, const Tensor& bias,
                         const Sizes& padding, const Sizes& dilation) {
    return lantern::convolve(image, weight, bias, padding, dilation);
  }

  static bool is_grad_enabled();
  static Tensors differentiate(const Tensors& outputs, const Tensors& inputs, const Tensors& seeds);
};
