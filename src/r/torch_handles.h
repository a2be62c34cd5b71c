// R torch's tensor objects. Its headers define a torch::Tensor of their own, so they cannot share a
// file with LibTorch's, and an at::Tensor crosses this boundary as a void*.
#pragma once

struct SEXPREC;

namespace torchmem::r {

// The at::Tensor behind a torch_tensor. Null for one that was saved without torch_save().
void* tensor_address(SEXPREC* tensor);

// A torch_tensor that owns `tensor`, which came from `new`.
SEXPREC* adopt_tensor(void* tensor);

}  // namespace torchmem::r
