#include "libtorch/memory/saved_hooks.h"

#include "libtorch/graph/held.h"
#include "libtorch/memory/checkpoint/recorder.h"
#include "libtorch/memory/checkpoint/region.h"

namespace torchmem::memory {
namespace {

using torch::autograd::SavedVariableHooks;
using Visit = FunctionRef<void(const at::Tensor&)>;

class CheckpointHooks final : public SavedVariableHooks, public graph::HoldsTensors {
 public:
  explicit CheckpointHooks(std::shared_ptr<checkpoint::Region> region)
      : region_(std::move(region)) {}

  void call_pack_hook(const at::Tensor& tensor) override { claim_ = region_->save(tensor); }
  at::Tensor call_unpack_hook() override { return region_->take(*claim_); }
  void visit_held(Visit visit) const override { region_->visit_held(*claim_, visit); }

 private:
  const std::shared_ptr<checkpoint::Region> region_;
  std::shared_ptr<checkpoint::Claim> claim_;
};

}  // namespace

std::unique_ptr<SavedVariableHooks> new_saved_hooks() {
  auto region = checkpoint::open_region();
  return region ? std::make_unique<CheckpointHooks>(std::move(region)) : nullptr;
}

}  // namespace torchmem::memory
