// Sends a long series of launches to a card as one CUDA graph, which saves the host a call for each
// and the card the gaps between them.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace torchmem::cuda {

struct Launch {
  void* function;
  unsigned blocks, threads, shared_bytes;
  std::string arguments;  // the bytes of the kernel's one argument
};

// The graphs of one card, whose context must be current. Any thread may call.
class Graphs {
 public:
  // If it returns false it has launched nothing. That is so for a short series, for kernels that
  // have not come in this order before, and ever after the driver has refused a graph.
  bool try_launch(const std::vector<Launch>& launches, void* stream);

 private:
  class Graph;
  struct Series {
    std::vector<void*> functions;
    std::shared_ptr<Graph> graph;  // null until it comes again
  };

  std::mutex mutex_;
  std::list<Series> recent_;  // the latest first
  bool is_refused_ = false;
};

}  // namespace torchmem::cuda
