#include "lantern/counters/cuda.h"

#include <deque>
#include <memory>

#include "core/memory/time_budget.h"
#include "lantern/library.h"

namespace torchmem::lantern {
namespace {

const Function<int()> card_count("_lantern_cuda_device_count");
const Function<std::int64_t()> current_card("_lantern_cuda_current_device");
const Function<void*(std::int64_t)> card_counters("_lantern_cuda_device_stats");
const Function<void()> empty_cache("_lantern_cuda_empty_cache");
const Function<std::int64_t(void*, std::int64_t)> counter_at("_lantern_vector_int64_t_at");
const Function<std::int64_t(void*)> counter_count("_lantern_vector_int64_t_size");
const Function<void(void*)> delete_counters("_lantern_vector_int64_t_delete");

// Places in lantern's list. A contract test holds them against torch::cuda_memory_stats().
enum Counter : std::uint8_t {
  kRetries = 0,
  kAllocated = 59,
  kReserved = 71,
  kReleased = 74,
  kSplit = 95
};

// Until CUDA has started, reading throws. That is slow, so only the user's own questions always
// try.
constexpr double kTimeForFailedReads = 0.01;

class CountedCard final : public memory::SampledPool {
 public:
  explicit CountedCard(int index) : SampledPool("cuda:" + std::to_string(index)), index_(index) {}

  // Lantern does not say how large a card is.
  memory::Capacity capacity() override { return {}; }
  void release() override {
    const memory::Usage now = read();
    if (now.split != memory::kUnknown && now.reserved > now.allocated + now.split) empty_cache();
  }
  // Has the next reading taken, whatever it costs.
  void wake() {
    const std::lock_guard<std::mutex> lock(mutex_);
    reads_ = memory::TimeBudget(kTimeForFailedReads);
  }

 private:
  memory::Usage read() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    const double started = memory::steady_seconds();
    if (!reads_.allows(started)) return {};
    try {
      const std::unique_ptr<void, void (*)(void*)> all(card_counters(index_),
                                                       delete_counters.unchecked());
      if (counter_count(all.get()) <= kSplit) return {};
      const auto at = [&](Counter which) { return counter_at(all.get(), which); };
      return {at(kAllocated), at(kReserved), memory::kNoLimit,
              at(kReleased),  at(kSplit),    at(kRetries)};
    } catch (const Error&) {
      reads_.spend(started, memory::steady_seconds());
      return {};
    }
  }

  const int index_;
  std::mutex mutex_;
  memory::TimeBudget reads_{kTimeForFailedReads};
};

}  // namespace

memory::Pool* find_counted_card(memory::Manager& manager, int index) {
  if (!is_bound()) return nullptr;
  static auto* const cards = [&] {
    auto* all = new std::deque<CountedCard>;
    for (int i = 0, count = card_count(); i < count; ++i) manager.add(all->emplace_back(i));
    return all;
  }();
  if (cards->empty() || index >= static_cast<int>(cards->size())) return nullptr;
  CountedCard& card = cards->at(index < 0 ? current_card() : index);
  card.wake();
  return &card;
}

}  // namespace torchmem::lantern
