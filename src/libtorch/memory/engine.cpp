#include "libtorch/memory/engine.h"

#include <ATen/SequenceNumber.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/engine.h>

#include <unordered_set>

#include "libtorch/memory/saved_hooks.h"
#include "libtorch/memory/spill/pager.h"

namespace torchmem::memory {
namespace {

using torch::autograd::edge_list;
using torch::autograd::variable_list;

// R torch hands each pass to a worker, and serves that pass's calls into R meanwhile. A pass that
// starts on the main thread is C++'s own, and nobody would answer such a call.
std::atomic<bool> host_is_waiting{false};

// Those of the outermost pass, while it runs.
std::atomic<const edge_list*> running_roots{nullptr};
std::atomic<std::uint64_t> first_new_node{0};

void note_finished_graph(const edge_list& roots) {
  for (const auto& root : roots) {
    const std::uint64_t last = root.function ? root.function->sequence_nr() : 0;
    // A leaf has the highest number that there is.
    if (last < first_new_node || last == std::numeric_limits<std::uint64_t>::max()) continue;
    first_new_node = last + 1;
  }
}

// It reads only the edges, which a pass leaves as they are.
bool is_on_one_device(edge_list edges) {
  std::unordered_set<const torch::autograd::Node*> seen;
  std::unordered_set<c10::Device> devices;
  while (!edges.empty()) {
    const auto node = std::move(edges.back().function);
    edges.pop_back();
    if (!node || !seen.insert(node.get()).second) continue;
    for (std::uint32_t i = 0; i < node->num_inputs(); ++i) {
      const auto& input = node->input_metadata(i);
      if (!input.was_default_constructed()) devices.insert(input.device());
    }
    edges.insert(edges.end(), node->next_edges().begin(), node->next_edges().end());
  }
  return devices.size() <= 1;
}

class Pass {
 public:
  Pass(Manager& manager, const edge_list& roots) : tracker_(manager.tracker()), roots_(roots) {
    if (tracker_.running_passes() == 0) {
      running_roots = &roots;
      host_is_waiting = !manager.on_main_thread();
    } else {
      // A GPU has one autograd thread. If an R function that it called has started this pass, it is
      // waiting for that function, so the pass has to stay on the thread that it is on.
      c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    }
    tracker_.begin_pass();
  }
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() {
    c10::AutogradState::get_tls_state().set_multithreading_enabled(was_multithreaded_);
    if (running_roots == &roots_) {
      running_roots = nullptr;
      if (ends_step) note_finished_graph(roots_);
    }
    tracker_.end_pass(ends_step);
  }

  bool ends_step = false;

 private:
  StepTracker& tracker_;
  const edge_list& roots_;
  const bool was_multithreaded_ = c10::AutogradState::get_tls_state().get_multithreading_enabled();
};

class WatchingEngine final : public torch::autograd::Engine {
 public:
  explicit WatchingEngine(Manager& manager) : manager_(manager) {}

  variable_list execute(const edge_list& roots, const variable_list& inputs, bool keep_graph,
                        bool create_graph, bool accumulate_grad,
                        const edge_list& outputs) override {
    start_threads();
    // R torch starts a pass on a thread of its own, and the devices' threads take after that one.
    const c10::impl::IncludeDispatchKeyGuard spilling(
        Pager::instance().is_on() ? c10::DispatchKeySet(kInterceptKey) : c10::DispatchKeySet());
    Pass pass(manager_, roots);
    try {
      variable_list result =
          Engine::execute(roots, inputs, keep_graph, create_graph, accumulate_grad, outputs);
      // Gradients that are returned with a graph, as for a penalty, are a part of the forward pass.
      pass.ends_step = accumulate_grad || !create_graph;
      return result;
    } catch (...) {
      drop_waiting_nodes();
      throw;
    }
  }

  std::unique_ptr<torch::autograd::SavedVariableHooks> get_default_saved_variable_hooks() override {
    return new_saved_hooks();
  }

 private:
  // A pass that fails leaves nodes in its thread's queue, with their graph and their gradients,
  // until that thread's next pass. No collection would free them. An outer pass still needs the
  // queue.
  void drop_waiting_nodes() {
    if (torch::autograd::get_current_graph_task_id() >= 0) return;
    init_local_ready_queue(std::make_shared<torch::autograd::ReadyQueue>());
  }

  // LibTorch starts the devices' threads once in a process, for whichever engine runs first. If a
  // pass ran before torchmem was loaded, that was another engine.
  void start_threads() {
    std::call_once(started_, [this] {
      initialize_device_threads_pool();
      if (!thread_pool_shared_) start_device_threads();
    });
  }

  Manager& manager_;
  std::once_flag started_;
};

}  // namespace

void install_engine(Manager& manager) {
  // Never destroyed, as its threads are never stopped.
  static auto* const engine = new WatchingEngine(manager);
  torch::autograd::set_default_engine_stub([]() -> torch::autograd::Engine& { return *engine; });
}

bool is_in_hosts_backward() {
  return torch::autograd::get_current_graph_task_id() >= 0 && host_is_waiting;
}

Activity autograd_activity() { return {c10::GradMode::is_enabled(), at::sequence_number::peek()}; }

PassState pass_state() {
  const edge_list* const roots = running_roots;
  return {roots != nullptr, roots == nullptr || is_on_one_device(*roots), first_new_node};
}

std::uint64_t current_node() {
  const auto node = torch::autograd::get_current_node();
  return node ? node->sequence_nr() : at::sequence_number::peek();
}

}  // namespace torchmem::memory
