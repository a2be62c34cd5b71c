// Lends a step's tapes and workspace to the next step, as fresh pages cost a large share of the
// arithmetic.
//
// Lantern does not say when a tensor dies, or whether a graph is retained. So a tape counts as
// spare once backward has read it. It carries a stamp, by which a second backward pass over the
// same graph sees whether another layer has had it since. A GPU's memory is never lent, as its
// allocator keeps a cache of its own.
#pragma once

#include "core/memory/types.h"
#include "lantern/tensor.h"

namespace torchmem::lantern {

struct Spare {
  Tensor tensor;
  Index size = 0;    // floats
  Index used = 0;    // those that have been written, and so are resident
  double since = 0;  // when it was last needed, on the steady clock
};

// `size` floats, followed by a stamp that no other tape has had. It is allocated like `like`.
Tensor take_tape(const Tensor& like, Index size);
Index stamp_of(const Tensor& tape);
void give_back_tape(const Tensor& tape);

// The loan of main memory to one pass. All passes take turns with one area, which grows to what the
// largest of them has asked for.
class WorkspaceLoan {
 public:
  WorkspaceLoan();
  ~WorkspaceLoan();
  WorkspaceLoan(const WorkspaceLoan&) = delete;
  WorkspaceLoan& operator=(const WorkspaceLoan&) = delete;

  // Null if the area has no room for `size` more floats.
  float* take(Index size);

 private:
  Spare area_;
  Index asked_ = 0;
};

// For the memory manager. Spares are kept only while it is on.
void keep_spares(bool on);
memory::Bytes spare_bytes();
// Frees those that were last needed before this time.
void free_spares(double before);

}  // namespace torchmem::lantern
