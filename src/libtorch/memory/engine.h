// An autograd engine of our own, which sees every backward pass begin and end, and every tensor
// that is saved for one.
#pragma once

#include "core/memory/manager.h"

namespace torchmem::memory {

// Makes it LibTorch's default engine, for good.
void install_engine(Manager& manager);

// Whether this thread is working on a backward pass for which the host's main thread is waiting.
bool is_in_hosts_backward();

Activity autograd_activity();

// Where autograd stands, for the main thread or for one of a pass. Nodes are numbered as they are
// made.
struct PassState {
  bool is_running = false;
  // Not during a pass over several devices, whose threads change the graph side by side.
  bool can_read_graphs = true;
  std::uint64_t first_node = 0;  // made since the last pass that has ended
};
// During a pass it walks the graph.
PassState pass_state();
// The node that is running, or else the one that will be made next.
std::uint64_t current_node();

}  // namespace torchmem::memory
