// The shape of an autograd graph. Nodes are known by their addresses, and are not kept alive.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lantern/library.h"

namespace torchmem::lantern {
namespace graph {

inline const Function<void*(void*)> grad_fn("_lantern_Tensor_grad_fn");
inline const Function<void*(const void*)> edges("_lantern_Node_next_edges");
inline const Function<void(void*)> delete_edges("_lantern_autograd_edge_list_delete");
inline const Function<std::int64_t(void*)> edge_count("_lantern_edge_list_size");
inline const Function<void*(void*, std::int64_t)> edge_at("_lantern_edge_list_at");
inline const Function<void(void*)> delete_edge("_lantern_autograd_edge_delete");
inline const Function<void*(void*)> edge_node("_lantern_Edge_function");

}  // namespace graph

// Null for a leaf. It throws for a view whose base was changed with gradients off.
inline const void* node_of(void* tensor) { return graph::grad_fn(tensor); }

// The nodes to which `node` hands gradients, through its first `most` edges. A leaf's has none.
inline std::vector<const void*> next_nodes(const void* node, std::int64_t most = INT64_MAX) {
  std::vector<const void*> nodes;
  const Box edges(graph::edges(node), graph::delete_edges.unchecked());
  const std::int64_t count = std::min(graph::edge_count(edges.get()), most);
  for (std::int64_t i = 0; i < count; ++i) {
    const Box edge(graph::edge_at(edges.get(), i), graph::delete_edge.unchecked());
    if (const void* next = graph::edge_node(edge.get())) nodes.push_back(next);
  }
  return nodes;
}

}  // namespace torchmem::lantern
