#include "libtorch/memory/saved_hooks.h"

#include "libtorch/graph/held.h"
#include "libtorch/memory/checkpoint/recorder.h"
#include "libtorch/memory/checkpoint/region.h"
#include "libtorch/memory/saved_tensor.h"

namespace torchmem::memory {
namespace {

using torch::autograd::SavedVariableHooks;
using Visit = FunctionRef<void(const at::Tensor&)>;

class SpillHooks final : public SavedVariableHooks, public graph::HoldsTensors {
 public:
  void call_pack_hook(const at::Tensor& tensor) override {
    saved_ = std::make_unique<SavedTensor>(tensor);
  }
  at::Tensor call_unpack_hook() override { return saved_->get(); }
  void visit_held(Visit visit) const override {
    if (saved_) saved_->visit_held(visit);
  }

 private:
  std::unique_ptr<SavedTensor> saved_;
};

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
  if (auto region = checkpoint::open_region()) {
    return std::make_unique<CheckpointHooks>(std::move(region));
  }
  return SpillStore::instance().is_on() ? std::make_unique<SpillHooks>() : nullptr;
}

}  // namespace torchmem::memory
