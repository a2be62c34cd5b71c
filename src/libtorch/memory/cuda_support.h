// The memory layer's view of CUDA: cuda/ implements it, or no_cuda.cpp in a build without.
#pragma once

#include <c10/core/Device.h>

#include <memory>

#include "core/memory/manager.h"

namespace torchmem::memory::cuda {

// Puts `manager` in front of LibTorch's CUDA allocator, whether or not CUDA has started.
void attach(Manager& manager);

// Makes a card known to the manager, without opening a context on it. A negative index means the
// current one. Null where there is no such card.
Pool* find_card(Manager& manager, int index);

// Copies between a card and one block of main memory, which it pins if it can. All copies of a card
// run in turn on a stream of their own, beside its arithmetic.
class HostLink {
 public:
  // Waits for its last copy.
  virtual ~HostLink() = default;
  // In either direction. It starts when the card has done the work that it has now.
  virtual void start_copy(void* to, const void* from, Bytes size) = 0;
  // The card's later work waits for that copy. The host does not.
  virtual void make_card_wait() = 0;
  // Waits for that copy, after which the block may be mapped anew.
  virtual void unpin() = 0;
};

std::unique_ptr<HostLink> link_to_card(c10::Device card, void* block, Bytes size);

}  // namespace torchmem::memory::cuda
