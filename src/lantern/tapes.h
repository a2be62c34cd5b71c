// Lends a step's tapes to the next step, as fresh pages cost a large share of the arithmetic.
//
// Lantern does not say when a tensor dies, or whether a graph is retained. So a tape counts as
// spare once backward has read it. It carries a stamp, by which a second backward pass over the
// same graph sees whether another layer has had it since. A GPU's tapes are never lent, as its
// allocator keeps a cache of its own.
#pragma once

#include "core/memory/types.h"
#include "lantern/tensor.h"

namespace torchmem::lantern {

// `size` floats, followed by a stamp that no other tape has had. It is allocated like `like`.
Tensor take_tape(const Tensor& like, Index size);
Index stamp_of(const Tensor& tape);
void give_back_tape(const Tensor& tape);

// For the memory manager. Spares are kept only while it is on.
void keep_spare_tapes(bool on);
memory::Bytes spare_tape_bytes();
// Frees those that were given back before this time on the steady clock.
void free_spare_tapes(double before);

}  // namespace torchmem::lantern
