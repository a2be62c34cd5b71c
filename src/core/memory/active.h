// The one instrument of its kind that allocators report to. Safe on any thread, and cheap to ask
// while there is none.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

namespace torchmem::memory {

template <class Instrument>
class Active {
 public:
  // Sets it, or none, and returns the one before.
  static std::shared_ptr<Instrument> exchange(std::shared_ptr<Instrument> instrument) {
    Active& active = instance();
    const std::lock_guard<std::mutex> lock(active.mutex_);
    active.is_set_ = instrument != nullptr;
    return std::exchange(active.instrument_, std::move(instrument));
  }

  static std::shared_ptr<Instrument> get() {
    Active& active = instance();
    if (!active.is_set_) return nullptr;
    const std::lock_guard<std::mutex> lock(active.mutex_);
    return active.instrument_;
  }

 private:
  // Never destroyed, as requests still come while the process exits.
  static Active& instance() {
    static auto* const active = new Active;
    return *active;
  }

  std::atomic<bool> is_set_{false};
  std::mutex mutex_;
  std::shared_ptr<Instrument> instrument_;
};

}  // namespace torchmem::memory
