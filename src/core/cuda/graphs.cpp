#include "core/cuda/graphs.h"

#include <algorithm>

#include "core/cuda/libraries.h"

namespace torchmem::cuda {
namespace {

// Fewer are launched one by one in about the time that a graph takes to start.
constexpr std::size_t kFewestNodes = 16;
constexpr std::size_t kMostSeries = 64;

// The driver copies the argument before it returns.
template <class Use>
int with_node(Launch& launch, const Use& use) {
  void* arguments = launch.arguments.data();
  const KernelNode node{launch.function,
                        {launch.blocks, 1, 1},
                        {launch.threads, 1, 1},
                        launch.shared_bytes,
                        &arguments};
  return use(&node);
}

}  // namespace

// A chain of kernels. The driver allows it to be changed or destroyed while it runs.
class Graphs::Graph {
 public:
  explicit Graph(std::vector<Launch> launches) : launches_(std::move(launches)) {
    void* handle = nullptr;
    check_driver(api_.cuGraphCreate(&handle, 0), "make a graph");
    graph_.reset(handle);
    for (Launch& launch : launches_) {
      const auto add = [&](const KernelNode* node) {
        return api_.cuGraphAddKernelNode_v2(&handle, graph_.get(),
                                            nodes_.empty() ? nullptr : &nodes_.back(),
                                            nodes_.empty() ? 0 : 1, node);
      };
      check_driver(with_node(launch, add), "add to a graph");
      nodes_.push_back(handle);
    }
    check_driver(api_.cuGraphInstantiateWithFlags(&handle, graph_.get(), 0), "instantiate a graph");
    executable_.reset(handle);
  }

  // `launches` are of the same kernels. A training loop often gets the same addresses again, and
  // then few nodes change.
  void launch(const std::vector<Launch>& launches, void* stream) {
    for (std::size_t i = 0; i < launches.size(); ++i) {
      Launch& own = launches_[i];
      if (own.blocks == launches[i].blocks && own.arguments == launches[i].arguments) continue;
      own = launches[i];
      const auto change = [&](const KernelNode* node) {
        return api_.cuGraphExecKernelNodeSetParams_v2(executable_.get(), nodes_[i], node);
      };
      check_driver(with_node(own, change), "change a graph");
    }
    check_driver(api_.cuGraphLaunch(executable_.get(), stream), "launch a graph");
  }

 private:
  using Owner = std::unique_ptr<void, int (*)(void*)>;

  const GraphDriver& api_ = graph_driver();
  std::vector<Launch> launches_;
  std::vector<void*> nodes_;
  Owner graph_{nullptr, api_.cuGraphDestroy};
  Owner executable_{nullptr, api_.cuGraphExecDestroy};
};

bool Graphs::try_launch(const std::vector<Launch>& launches, void* stream) {
  if (launches.size() < kFewestNodes) return false;
  std::vector<void*> functions(launches.size());
  std::transform(launches.begin(), launches.end(), functions.begin(),
                 [](const Launch& launch) { return launch.function; });

  const std::lock_guard<std::mutex> lock(mutex_);
  if (is_refused_) return false;
  const auto known = std::find_if(recent_.begin(), recent_.end(), [&](const Series& series) {
    return series.functions == functions;
  });
  // To make a graph costs more than to launch its kernels once.
  if (known == recent_.end()) {
    recent_.push_front({std::move(functions), nullptr});
    if (recent_.size() > kMostSeries) recent_.pop_back();
    return false;
  }
  recent_.splice(recent_.begin(), recent_, known);
  try {
    if (!known->graph) known->graph = std::make_shared<Graph>(launches);
    known->graph->launch(launches, stream);
  } catch (const Failure&) {
    is_refused_ = true;
    recent_.clear();
  }
  return !is_refused_;
}

}  // namespace torchmem::cuda
