// Whole pages from the operating system. Unlike malloc's, they leave the process when freed.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/memory/types.h"

namespace torchmem::memory {

Bytes whole_pages(Bytes size);

// Null on failure.
void* map_pages(Bytes size);
void unmap_pages(void* data, Bytes size);
// Puts fresh pages at these addresses, whatever was there. False on failure.
bool replace_pages(void* data, Bytes size);

// at::empty(), asking for huge pages: faulting in small ones can take longer than filling them.
at::Tensor large_empty(at::IntArrayRef sizes, const at::TensorOptions& options);

}  // namespace torchmem::memory
