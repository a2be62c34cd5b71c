// A tensor that is kept for backward, in place of autograd's own way to keep it. Autograd does not
// look for in-place changes once a hook has taken a tensor, so this does.
#pragma once

#include <ATen/core/TensorBody.h>

namespace torchmem::memory {

// The count of a tensor's in-place changes, as it was once. It holds none of the tensor's data.
class Version {
 public:
  explicit Version(const at::Tensor& tensor)
      : counter_(tensor.unsafeGetTensorImpl()->version_counter()), was_(now()) {}
  bool is_current() const { return now() == was_; }
  // Throws as autograd would for this tensor, unless it is current.
  void check(const at::Tensor& tensor) const;

 private:
  std::uint32_t now() const { return counter_.enabled() ? counter_.current_version() : 0; }

  c10::VariableVersion counter_;
  std::uint32_t was_;
};

class SavedTensor {
 public:
  explicit SavedTensor(const at::Tensor& tensor);

  // Without its history.
  at::Tensor get() const;
  const at::Tensor& peek() const { return tensor_; }

 private:
  const at::Tensor tensor_;
  const Version version_;
};

}  // namespace torchmem::memory
