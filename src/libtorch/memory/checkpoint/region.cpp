#include "libtorch/memory/checkpoint/region.h"

#include "libtorch/memory/checkpoint/tape.h"

namespace torchmem::checkpoint {

struct Claim {
  std::unique_ptr<memory::SavedTensor> kept;
  // The rest is for one that is not kept. An inner region's input has no tensor and no version.
  ValueId value = 0;
  at::Tensor hollow;
  std::optional<memory::Version> version;
  c10::Storage recomputed;
};

Region::Region(std::shared_ptr<Tape> tape, std::shared_ptr<Region> parent)
    : tape_(std::move(tape)),
      parent_(std::move(parent)),
      first_operation_(tape_->operations.size()) {}

std::shared_ptr<Claim> Region::save(const at::Tensor& tensor) {
  auto claim = std::make_shared<Claim>();
  claim->kept = std::make_unique<memory::SavedTensor>(tensor);
  claim->version.emplace(tensor);
  claims_.push_back(claim);
  return claim;
}

void Region::note_read(ValueId id) {
  const Value& value = tape_->values[id];
  if (value.kept || value.producer >= first_operation_ || inputs_.count(id) > 0) return;
  const auto claim = std::make_shared<Claim>();
  claim->value = id;
  inputs_.emplace(id, claim);
  parent_->claims_.push_back(claim);
  parent_->note_read(id);
}

// Autograd saves some tensors before the operation that fills them, so a claim is for what the
// storage holds at the end. Any change that should not count has moved the version on.
void Region::close(const std::function<std::optional<ValueId>(const c10::Storage&)>& result_in) {
  for (const std::weak_ptr<Claim>& each : claims_) {
    const std::shared_ptr<Claim> claim = each.lock();
    if (!claim || !claim->kept || !is_followed(claim->kept->peek())) continue;
    const std::optional<ValueId> id = result_in(claim->kept->peek().storage());
    if (!id) continue;
    note_read(*id);
    claim->value = *id;
    claim->hollow = hollow(claim->kept->peek());
    claim->kept = nullptr;
  }
}

at::Tensor Region::take(Claim& claim) {
  if (claim.kept) return claim.kept->get();
  if (claim.version) claim.version->check(claim.hollow);
  const std::lock_guard<std::recursive_mutex> lock(tape_->replaying);
  if (!claim.recomputed) recompute();
  return with_storage(claim.hollow, std::exchange(claim.recomputed, {}));
}

void Region::recompute() {
  Storages known;
  for (const auto& [id, input] : inputs_) {
    if (!input->recomputed) parent_->recompute();
    known.emplace(id, input->recomputed);
  }
  std::vector<std::shared_ptr<Claim>> missing;
  std::vector<ValueId> targets;
  for (const std::weak_ptr<Claim>& each : claims_) {
    std::shared_ptr<Claim> claim = each.lock();
    if (!claim || claim->kept || claim->recomputed) continue;
    targets.push_back(claim->value);
    missing.push_back(std::move(claim));
  }
  const Storages found = tape_->replay(std::move(known), targets);
  for (const auto& claim : missing) claim->recomputed = found.at(claim->value);
}

void Region::visit_held(const Claim& claim, FunctionRef<void(const at::Tensor&)> visit) const {
  if (claim.kept) visit(claim.kept->peek());
  if (claim.recomputed) visit(with_storage(claim.hollow, claim.recomputed));
  const auto first = std::find_if(claims_.begin(), claims_.end(), [](const auto& each) {
    const std::shared_ptr<Claim> live = each.lock();
    return live && live->version;
  });
  if (first->lock().get() != &claim) return;
  for (const Value& value : tape_->values) {
    if (value.kept) visit(value.kept->peek());
  }
}

}  // namespace torchmem::checkpoint
