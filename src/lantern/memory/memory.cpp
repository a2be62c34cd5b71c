// Memory in the portable build, where the allocators are R torch's. Main memory is read from the
// system, and the GPUs' from LibTorch's counters.
#include "core/huge_pages.h"
#include "core/memory/process.h"
#include "core/memory/purge.h"
#include "core/memory/system.h"
#include "lantern/counters/cuda.h"
#include "lantern/library.h"
#include "lantern/spares.h"
#include "lantern/tensor.h"

namespace torchmem::memory {
namespace {

const lantern::Function<void(void (*)(bool), std::uint64_t)> set_callback("_set_lantern_allocator");

// A reading takes some microseconds, and filling this much takes far longer.
constexpr std::uint64_t kMegabytesPerReading = 4;

// True while this thread allocates only to purge, which is no request of the user's.
thread_local bool is_purging = false;

struct Purging {
  Purging() { is_purging = true; }
  ~Purging() { is_purging = false; }
};

std::shared_ptr<void> tensor_memory(Bytes size) {
  try {
    const auto tensor =
        std::make_shared<lantern::Tensor>(lantern::new_floats({size / Bytes{sizeof(float)}}));
    return {tensor, tensor->data()};
  } catch (const lantern::Error&) {
    return nullptr;
  }
}

// Returns what malloc keeps, and then what LibTorch's allocator does, where that is another.
void return_free_pages() {
  trim_heap();
  if (!lantern::is_bound()) return;
  const Purging purging;
  static const bool needs_purging = keeps_free_pages(tensor_memory);
  if (needs_purging) purge_free_pages(tensor_memory);
}

class ResidentPool final : public SampledPool {
 public:
  ResidentPool() : SampledPool("cpu", kMegabytesPerReading * kMiB) {}

  Capacity capacity() override { return system_memory(); }
  void set_caching(bool on) override {
    lantern::keep_spares(on);
    if (caching_.exchange(on) && !on) advise_heaps(false);
  }
  void release_idle(const Moment& cutoff) override { lantern::free_spares(cutoff.seconds); }
  void release() override {
    lantern::free_spares(steady_seconds());
    return_free_pages();
  }
  // Otherwise the allocator would keep what the collection freed, and hide the next step's garbage
  // in it.
  void collected() override {
    return_free_pages();
    if (caching_) advise_heaps(true);
  }

 private:
  Usage read() override {
    const Bytes resident = std::max<Bytes>(resident_bytes(), 0);
    return {std::max<Bytes>(resident - lantern::spare_bytes(), 0), resident};
  }

  std::atomic<bool> caching_{false};
};

ResidentPool& main_memory() {
  static auto* const pool = new ResidentPool;
  return *pool;
}

// `is_urgent` says that a request has failed, or that a card is filling up.
void on_request(bool is_urgent) noexcept {
  if (is_purging) return;
  try {
    if (is_urgent) {
      manager().collect(Collection::kFull);
    } else {
      manager().before_request(main_memory(), 0, Caller::kOther);
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): it may not cross into lantern
  }
}

}  // namespace

Manager& manager() {
  static Manager* const instance = [] {
    auto* created = new Manager;
    created->add(main_memory());
    return created;
  }();
  return *instance;
}

Pool* find_card(int index) { return lantern::find_counted_card(manager(), index); }

void sample_requests() { set_callback(on_request, kMegabytesPerReading); }

Collect collect_through_hooks(const std::vector<const void*>& /*tensors*/) { return {}; }

}  // namespace torchmem::memory
