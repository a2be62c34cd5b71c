// One run of a checkpointed module: the tensors that autograd saved in it, and their return.
//
// Nested regions share the outermost one's tape. What an inner region reads from outside itself is
// a claim on its parent, so that it needs to replay only its own operations.
#pragma once

#include <memory>

#include "core/function_ref.h"
#include "libtorch/memory/checkpoint/storages.h"
#include "libtorch/memory/saved_tensor.h"

namespace torchmem::checkpoint {

struct Tape;
struct Claim;

class Region {
 public:
  Region(std::shared_ptr<Tape> tape, std::shared_ptr<Region> parent);

  const std::shared_ptr<Region>& parent() const { return parent_; }

  // While it is open. A saved tensor is kept until the region closes.
  std::shared_ptr<Claim> save(const at::Tensor& tensor);
  void note_read(ValueId id);
  // Lets go of each saved tensor for whose storage the tape has a result.
  void close(const std::function<std::optional<ValueId>(const c10::Storage&)>& result_in);

  // The first call recomputes every claim. Each is handed out once, so that a retained graph stays
  // small, and asking again recomputes again.
  at::Tensor take(Claim& claim);
  // What is in memory for this claim. The region's first claim also stands for the tape.
  void visit_held(const Claim& claim, FunctionRef<void(const at::Tensor&)> visit) const;

 private:
  void recompute();

  const std::shared_ptr<Tape> tape_;
  const std::shared_ptr<Region> parent_;
  const std::size_t first_operation_;
  std::vector<std::weak_ptr<Claim>> claims_;
  std::unordered_map<ValueId, std::shared_ptr<Claim>> inputs_;
};

}  // namespace torchmem::checkpoint
