// A node runs after those that it depends on, and otherwise the last to be added runs first. So a
// missing dependency gives wrong values.
#include "graphs.h"

#include <string>
#include <vector>

#include "core/cuda/libraries.h"
#include "faults.h"

extern "C" std::remove_pointer_t<decltype(torchmem::cuda::Driver::cuLaunchKernel)> cuLaunchKernel;

namespace graphs {

using torchmem::cuda::KernelNode;

constexpr int kOutOfMemory = 2;
constexpr int kUpdateFailure = 910;

struct Node {
  void set(const KernelNode& given) {
    kernel = given;
    arguments.assign(static_cast<const char*>(given.arguments[0]),
                     card::argument_bytes(given.function));
  }

  KernelNode kernel;
  std::string arguments;
  std::vector<void*> dependencies;
};

// A node's handle is its number, counting from one.
using Graph = std::vector<Node>;

Graph& graph_of(void* handle) { return *static_cast<Graph*>(handle); }
std::size_t index_of(void* node) { return reinterpret_cast<std::size_t>(node) - 1; }

int run(Graph& graph, std::size_t index, std::vector<bool>& has_run, void* stream) {
  if (has_run[index]) return 0;
  has_run[index] = true;
  Node& node = graph[index];
  for (void* dependency : node.dependencies) {
    if (const int status = run(graph, index_of(dependency), has_run, stream)) return status;
  }
  const KernelNode& k = node.kernel;
  void* arguments = node.arguments.data();
  return cuLaunchKernel(k.function, k.blocks[0], k.blocks[1], k.blocks[2], k.threads[0],
                        k.threads[1], k.threads[2], k.shared_bytes, stream, &arguments, nullptr);
}

card::GraphCounts counts;

extern "C" {

int cuGraphCreate(void** graph, unsigned /*flags*/) {
  *graph = new Graph;
  return 0;
}

int cuGraphAddKernelNode_v2(void** node, void* handle, void* const* dependencies, std::size_t count,
                            const KernelNode* kernel) {
  Graph& graph = graph_of(handle);
  graph.emplace_back().set(*kernel);
  graph.back().dependencies.assign(dependencies, dependencies + count);
  *node = reinterpret_cast<void*>(graph.size());
  return 0;
}

int cuGraphInstantiateWithFlags(void** executable, void* graph, unsigned long long /*flags*/) {
  if (card::has_fault("graph", "torchmem_")) return kOutOfMemory;
  *executable = new Graph(graph_of(graph));
  ++counts.instantiated;
  return 0;
}

int cuGraphExecKernelNodeSetParams_v2(void* executable, void* handle, const KernelNode* kernel) {
  Node& node = graph_of(executable).at(index_of(handle));
  if (node.kernel.function != kernel->function) return kUpdateFailure;
  node.set(*kernel);
  ++counts.changed_nodes;
  return 0;
}

int cuGraphLaunch(void* executable, void* stream) {
  Graph& graph = graph_of(executable);
  std::vector<bool> has_run(graph.size());
  for (std::size_t end = graph.size(); end > 0; --end) {
    if (const int status = run(graph, end - 1, has_run, stream)) return status;
  }
  ++counts.launched;
  return 0;
}

int cuGraphDestroy(void* graph) {
  delete &graph_of(graph);
  return 0;
}

int cuGraphExecDestroy(void* executable) {
  ++counts.destroyed;
  return cuGraphDestroy(executable);
}

}  // extern "C"

#define SAME_GRAPH_TYPE(name, ...) \
  static_assert(std::is_same_v<decltype(&name), decltype(torchmem::cuda::GraphDriver::name)>);
TORCHMEM_GRAPH_FUNCTIONS(SAME_GRAPH_TYPE)

}  // namespace graphs

card::GraphCounts card::graph_counts() { return graphs::counts; }
