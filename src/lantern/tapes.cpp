#include "lantern/tapes.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>
#include <mutex>

#include "core/huge_pages.h"

namespace torchmem::lantern {
namespace {

using Lock = std::lock_guard<std::mutex>;

constexpr Index kFloatBytes = sizeof(float);
constexpr Index kStampFloats = sizeof(Index) / kFloatBytes;

struct Spare {
  Tensor tape;
  Index size;
  double since;
};

struct Spares {
  std::mutex mutex;
  std::list<Spare> list;
  bool kept = false;
};

// Never destroyed, as lantern may have gone by then.
Spares& spares() {
  static auto* const instance = new Spares;
  return *instance;
}

// Undefined if there is none. The shapes have then changed, so the others are freed.
Tensor take_spare(Index size) {
  const Lock lock(spares().mutex);
  std::list<Spare>& list = spares().list;
  const auto found = std::find_if(list.begin(), list.end(),
                                  [&](const Spare& spare) { return spare.size == size; });
  if (found == list.end()) {
    list.clear();
    return {};
  }
  Tensor tape = found->tape;
  list.erase(found);
  return tape;
}

}  // namespace

Tensor take_tape(const Tensor& like, Index size) {
  if (!like.is_cpu()) return like.new_empty({size}, Type::kFloat32);
  Tensor tape = take_spare(size + kStampFloats);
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
  spares().list.remove_if([&](const Spare& spare) { return spare.tape.data() == tape.data(); });
  if (spares().kept) spares().list.push_back({tape, tape.size(0), memory::steady_seconds()});
}

void keep_spare_tapes(bool on) {
  const Lock lock(spares().mutex);
  spares().kept = on;
  if (!on) spares().list.clear();
}

memory::Bytes spare_tape_bytes() {
  const Lock lock(spares().mutex);
  memory::Bytes total = 0;
  for (const Spare& spare : spares().list) total += spare.size * kFloatBytes;
  return total;
}

void free_spare_tapes(double before) {
  const Lock lock(spares().mutex);
  spares().list.remove_if([&](const Spare& spare) { return spare.since <= before; });
}

}  // namespace torchmem::lantern
