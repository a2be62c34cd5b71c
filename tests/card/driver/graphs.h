// CUDA graphs on the simulated card.
#pragma once

#include <cstddef>

namespace card {

// Since the process began.
struct GraphCounts {
  int instantiated = 0, changed_nodes = 0, launched = 0, destroyed = 0;
};

GraphCounts graph_counts();

// From driver.cpp, for one of its functions.
std::size_t argument_bytes(const void* function);

}  // namespace card
