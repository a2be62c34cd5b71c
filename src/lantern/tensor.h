// Tensors behind lantern's handles, with the operations that the op and the fit need. Dimensions
// and positions count from zero, and autograd records every operation as it would in R.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/convlstm/view.h"

namespace torchmem::lantern {

using convlstm::Index;
using convlstm::Type;
using Sizes = std::vector<Index>;

class Tensor {
 public:
  Tensor() = default;  // undefined
  // Takes over a handle that lantern returned.
  static Tensor adopt(void* handle);
  // Someone else's handle, or null, which must outlive every copy of the result.
  static Tensor borrow(void* handle);

  bool defined() const { return handle_ != nullptr; }
  void* handle() const { return handle_.get(); }
  // Another handle of the same tensor, for the caller to own.
  void* new_handle() const;

  bool requires_grad() const;
  // How often autograd has seen it change in place.
  Index version() const;
  // There is none unless it is dense, and in float32 or a 16-bit type.
  std::optional<Type> type() const;
  bool is_complex() const;
  bool is_cpu() const;
  // The number of its CUDA device, if it is on one.
  std::optional<int> card() const;
  Sizes sizes() const;  // none if undefined
  Index dim() const { return static_cast<Index>(sizes().size()); }
  Index size(Index dim) const { return sizes().at(dim); }

  // Where its storage starts. Null for a sparse or an empty tensor.
  void* storage() const;
  // Neither this nor view() parts a tensor from its snapshots, so write only to new tensors.
  // For float32 on the CPU.
  float* data() const;
  // This tensor if view() can take it, and else a copy.
  Tensor with_dense_frames(convlstm::Leading leading) const;
  convlstm::View view(convlstm::Leading leading) const;

  // These are on its device, and have its type unless they are given one.
  Tensor new_empty(const Sizes& sizes, std::optional<Type> type = {}) const;
  Tensor new_zeros(const Sizes& sizes) const;
  Tensor new_indices(const Sizes& values) const;

  // This very tensor if it has that type, or is undefined.
  Tensor to(Type wanted) const;
  void copy_(const Tensor& source, bool non_blocking = false) const;
  void add_(const Tensor& other) const;
  void div_(const Tensor& other) const;
  Tensor clone() const;
  // A clone that shares the memory until either is written to.
  Tensor lazy_clone() const;
  Tensor alias() const;
  Tensor detach() const;
  Tensor contiguous() const;
  Tensor reshape(const Sizes& sizes) const;
  Tensor permute(const Sizes& order) const;
  Tensor expand(const Sizes& sizes) const;
  Tensor unsqueeze(Index dim) const;
  Tensor select(Index dim, Index index) const;
  Tensor narrow(Index dim, Index start, Index length) const;
  std::vector<Tensor> unbind(Index dim) const;
  Tensor index_select(Index dim, const Tensor& indices) const;
  Tensor flip(Index dim) const;
  Tensor dropout(double probability) const;
  // With zeros before and after, from the last dimension back.
  Tensor pad(const Sizes& widths) const;
  Tensor masked_fill(const Tensor& mask, double value) const;
  Tensor isnan() const;
  Tensor abs() const;
  Tensor sigmoid() const;
  Tensor tanh() const;
  Tensor relu() const;
  Tensor softplus() const;
  Tensor log_softmax(Index dim) const;
  Tensor grid_mean() const;  // over the last two dimensions, which stay
  Tensor clamp_min(double least) const;
  Tensor sum() const;
  Tensor norm() const;

 private:
  convlstm::Layout layout() const;
  void* first_element() const;
  std::shared_ptr<void> handle_;
};

using Tensors = std::vector<Tensor>;

// `device` is a name such as "cuda:1".
Tensor new_floats(const Sizes& sizes, const std::string& device = "cpu");

// What autocast would make of this tensor, if it is on for its device.
std::optional<Type> autocast_type(const Tensor& like);

Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator+(const Tensor& a, double b);
Tensor operator-(double a, const Tensor& b);
Tensor operator*(const Tensor& a, double b);
Tensor operator/(const Tensor& a, double b);
Tensor where(const Tensor& condition, const Tensor& yes, const Tensor& no);
Tensor cat(const Tensors& parts, Index dim);
Tensor stack(const Tensors& parts, Index dim);
Tensor convolve(const Tensor& image, const Tensor& weight, const Tensor& bias, const Sizes& padding,
                const Sizes& dilation);
// That of the image, and that of the weight if it is wanted, from `upstream`.
Tensors convolution_gradients(const Tensor& upstream, const Tensor& image, const Tensor& weight,
                              const Sizes& padding, const Sizes& dilation, bool weight_gradient);

// Lantern's variable_list, which is how autograd takes and gives tensors. Any may be undefined.
using VariableList = std::unique_ptr<void, void (*)(void*)>;

VariableList adopt_variables(void* handle);
VariableList as_variables(const Tensors& tensors);
Tensors as_tensors(const VariableList& variables);

}  // namespace torchmem::lantern
