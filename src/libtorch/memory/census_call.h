// Asks the host for a census when a request reaches a new height, or is refused.
#pragma once

#include "core/memory/manager.h"
#include "libtorch/memory/engine.h"

namespace torchmem::memory {

// The request that a census is for.
struct CensusRequest {
  std::string device;
  Bytes size = 0;
  Bytes allocated = 0;  // with it, unless it was refused
  bool is_refused = false;
  std::uint64_t node = 0;  // see current_node()
  PassState pass;
  // The host's answer, which goes into the error of a refusal.
  std::string place;
};

// The host's function reads and answers current_census_request(). Empty ones end the calls.
void connect_census(std::function<void()> on_main_thread, std::function<void()> from_backward);
// Null unless the host is being called.
CensusRequest* current_census_request();

void note_granted(Manager& manager, Pool& pool, Bytes size, Caller caller);
// Returns where that happened, in the host's words, or nothing.
std::string note_refused(Manager& manager, Pool& pool, Bytes size, Caller caller);

}  // namespace torchmem::memory
