// How a request from LibTorch reaches a pool, by way of the manager.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/util/FunctionRef.h>

#include "core/memory/manager.h"

namespace torchmem::memory {

class AllocatingPool : public Pool {
 public:
  using Pool::Pool;
  // Throws c10::OutOfMemoryError if the limit or the system refuses, even with an empty cache.
  virtual c10::DataPtr allocate(Bytes size) = 0;
  // As if nothing else were allocated, and so perhaps past the limit. Null where that fails too.
  virtual c10::DataPtr overdraw(Bytes /*size*/) { return {}; }
};

// Tries again for as long as the manager can collect or spill.
c10::DataPtr request(Manager& manager, AllocatingPool& pool, Bytes size);
// The same for a tensor that comes back. `take` gets its room, and throws as allocate() does.
c10::DataPtr request_return(Manager& manager, Pool& pool, Bytes size,
                            c10::function_ref<c10::DataPtr()> take);
// For one that is not needed yet. It makes room as a loop that spills does, and else gives null.
c10::DataPtr request_if_free(Manager& manager, AllocatingPool& pool, Bytes size);

// The error for a request that a pool refuses. mem_explain() reads its wording.
c10::OutOfMemoryError refusal(const char* device, Bytes size, const std::string& levels);

}  // namespace torchmem::memory
