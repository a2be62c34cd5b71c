// What each way into torch provides: src/libtorch/graph, or src/lantern/inspector.cpp.
#pragma once

#include <memory>

#include "core/memory/holdings.h"

namespace torchmem::memory {

// `device` is a pool's name.
std::unique_ptr<Inspector> new_inspector(const std::string& device);

// Otherwise a tensor that has a graph is partial, and nodes have neither storages nor an order.
bool inspects_graphs();

}  // namespace torchmem::memory
