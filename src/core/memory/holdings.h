// Works out how much memory each of the host's objects holds, through its tensors and through the
// autograd graphs behind those. docs/internals/diagnosis.md gives the rules.
#pragma once

#include <vector>

#include "core/memory/step_marks.h"
#include "core/memory/types.h"

namespace torchmem::memory {

struct Contents {
  struct Storage {
    const void* address;
    Bytes size;
  };
  struct Node {
    const void* address;
    std::uint64_t sequence;  // in the order of making, or kLeaf
  };
  // A node that only leads to a tensor, and is shared by all the steps.
  static constexpr std::uint64_t kLeaf = std::numeric_limits<std::uint64_t>::max();

  std::vector<Storage> storages;
  std::vector<Node> nodes;
  bool is_partial = false;  // it may hold more, which cannot be seen
};

// Each way into torch has one. It changes nothing, and leaves out the storages of other devices.
class Inspector {
 public:
  virtual ~Inspector() = default;
  // Its storage and its gradient's, and the nodes that made them.
  virtual Contents tensor(const void* handle) = 0;
  // What it has saved for backward, and the nodes before it.
  virtual Contents node(const void* address) = 0;
};

struct Holding {
  static constexpr std::size_t kNobody = std::numeric_limits<std::size_t>::max();

  // Each storage counts for one holder only.
  std::vector<Bytes> by_tensor;  // with the graph behind each
  Bytes graph = 0;
  std::int64_t storages = 0;
  std::int64_t operations = 0;  // in its part of the graph
  std::int64_t steps = 0;       // that made those
  // What it also reaches, but counts for others, and the one who has most of that.
  Bytes shared = kUnknown;
  std::size_t shared_with = kNobody;
  bool is_partial = false;
};

struct Holdings {
  std::vector<Holding> holders;
  bool is_finished = true;  // before the deadline
};

using TensorHandles = std::vector<const void*>;

// A tensor's storage counts for the first holder that has it. What only graphs hold counts for the
// holder with the newest graph. Null handles are passed over. `deadline` is in steady_seconds().
Holdings measure_holdings(const std::vector<TensorHandles>& holders, Inspector& inspector,
                          const StepMarks& marks, double deadline);

}  // namespace torchmem::memory
