#include "lantern/spares.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>
#include <mutex>
#include <utility>

#include "core/convlstm/shape.h"
#include "core/huge_pages.h"
#include "lantern/library.h"

namespace torchmem::lantern {
namespace {

using Lock = std::lock_guard<std::mutex>;

constexpr Index kFloatBytes = sizeof(float);
constexpr Index kStampFloats = sizeof(Index) / kFloatBytes;

struct Spares {
  std::mutex mutex;
  std::list<Spare> tapes;
  Spare workspace;  // has a size and no tensor while it is yet to be allocated
  bool kept = false;
};

// Never destroyed, as lantern may have gone by then.
Spares& spares() {
  static auto* const instance = new Spares;
  return *instance;
}

// Undefined if there is none. The shapes have then changed, so the others are freed.
Tensor take_spare_tape(Index size) {
  const Lock lock(spares().mutex);
  std::list<Spare>& list = spares().tapes;
  const auto found = std::find_if(list.begin(), list.end(),
                                  [&](const Spare& spare) { return spare.size == size; });
  if (found == list.end()) {
    list.clear();
    return {};
  }
  Tensor tape = found->tensor;
  list.erase(found);
  return tape;
}

}  // namespace

Tensor take_tape(const Tensor& like, Index size) {
  if (!like.is_cpu()) return like.new_empty({size}, Type::kFloat32);
  Tensor tape = take_spare_tape(size + kStampFloats);
  if (!tape.defined()) {
    tape = like.new_empty({size + kStampFloats});
    advise_if_mapped(tape.data(), size * kFloatBytes);
  }
  static std::atomic<Index> stamps{0};
  const Index stamp = ++stamps;
  std::memcpy(tape.data() + size, &stamp, sizeof(stamp));
  return tape;
}

Index stamp_of(const Tensor& tape) {
  Index stamp = 0;
  if (tape.defined() && tape.is_cpu())
    std::memcpy(&stamp, tape.data() + tape.size(0) - kStampFloats, sizeof(stamp));
  return stamp;
}

void give_back_tape(const Tensor& tape) {
  if (!tape.defined() || !tape.is_cpu()) return;
  const Lock lock(spares().mutex);
  spares().tapes.remove_if([&](const Spare& spare) { return spare.tensor.data() == tape.data(); });
  const Index size = tape.size(0);
  if (spares().kept) spares().tapes.push_back({tape, size, size, memory::steady_seconds()});
}

WorkspaceLoan::WorkspaceLoan() {
  {
    const Lock lock(spares().mutex);
    area_ = std::exchange(spares().workspace, {});
  }
  if (area_.size == 0 || area_.tensor.defined()) return;
  try {
    area_.tensor = new_floats({area_.size});  // this may collect, which takes the lock
    advise_if_mapped(area_.tensor.data(), area_.size * kFloatBytes);
  } catch (const Error&) {
    area_ = {};  // this pass may need less than the one that set the size
  }
}

WorkspaceLoan::~WorkspaceLoan() {
  area_.used = std::max(area_.used, asked_);
  if (asked_ > area_.size) area_ = {{}, asked_};
  // Much smaller passes use the area, but do not keep it from falling idle.
  if (2 * asked_ > area_.size) area_.since = memory::steady_seconds();
  const Lock lock(spares().mutex);
  if (spares().kept) spares().workspace = std::move(area_);
}

float* WorkspaceLoan::take(Index size) {
  constexpr Index kCacheLineFloats = 16;
  const Index start = asked_;
  asked_ += convlstm::round_up(size, kCacheLineFloats);
  return asked_ <= area_.size ? area_.tensor.data() + start : nullptr;
}

void keep_spares(bool on) {
  const Lock lock(spares().mutex);
  spares().kept = on;
  if (on) return;
  spares().tapes.clear();
  spares().workspace = {};
}

memory::Bytes spare_bytes() {
  const Lock lock(spares().mutex);
  Index floats = spares().workspace.used;
  for (const Spare& spare : spares().tapes) floats += spare.used;
  return floats * kFloatBytes;
}

void free_spares(double before) {
  const Lock lock(spares().mutex);
  spares().tapes.remove_if([&](const Spare& spare) { return spare.since <= before; });
  if (spares().workspace.since <= before) spares().workspace = {};
}

}  // namespace torchmem::lantern
