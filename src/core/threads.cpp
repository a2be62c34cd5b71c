// Each share is offered to one helper, always the same, whose cache then holds its data. The caller
// does its own share, and takes back any that has not been started. So a helper that is asleep, or
// has lost its core, holds nobody up.
#include "core/threads.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "core/borrowed_team.h"

namespace torchmem {
namespace {

using Share = FunctionRef<void(int)>;

// Long enough to bridge the gaps within a layer, where waking a thread would cost more than the
// share itself.
constexpr std::chrono::microseconds kSpinTime{500};
constexpr int kSpinsPerYield = 64;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Where the caller and one helper meet. It has a cache line to itself.
class alignas(128) Mailbox {
 public:
  explicit Mailbox(int index) : index_(index) {}

  void offer(const Share& share) {
    share_ = &share;
    set(State::kOffered);
  }

  // Runs the share on this thread, unless another has taken it.
  void try_to_run() {
    State expected = State::kOffered;
    if (!state_.compare_exchange_strong(expected, State::kRunning)) return;
    try {
      (*share_)(index_);
    } catch (...) {
      failure_ = std::current_exception();
    }
    set(State::kEmpty);
  }

  std::exception_ptr collect() {
    await(State::kEmpty);
    return std::exchange(failure_, nullptr);
  }

  [[noreturn]] void serve() {
    for (;;) {
      await(State::kOffered);
      try_to_run();
    }
  }

 private:
  enum class State : std::uint8_t { kEmpty, kOffered, kRunning };

  void set(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    {
      // Waits for a sleeper that has seen the old state to fall asleep.
      const std::lock_guard<std::mutex> lock(mutex_);
      ++alarms_;
    }
    changed_.notify_all();
  }

  // After any alarm it spins again: a helper that woke too late for one share is ready for the
  // next.
  void await(State wanted) {
    while (!spin_until(wanted)) {
      std::unique_lock<std::mutex> lock(mutex_);
      ++sleepers_;
      changed_.wait(lock, [&, seen = alarms_] { return state_ == wanted || alarms_ != seen; });
      --sleepers_;
    }
  }

  bool spin_until(State wanted) const {
    if (state_ == wanted) return true;
    const auto end = std::chrono::steady_clock::now() + kSpinTime;
    do {
      for (int spin = 0; spin < kSpinsPerYield; ++spin) {
        if (state_ == wanted) return true;
        relax();
      }
      std::this_thread::yield();
    } while (std::chrono::steady_clock::now() < end);
    return false;
  }

  const int index_;
  std::atomic<State> state_{State::kEmpty};
  std::atomic<int> sleepers_{0};
  const Share* share_ = nullptr;
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t alarms_ = 0;
};

class Pool {
 public:
  // No pool is ever destroyed: its helpers sleep until the process ends. A forked child has none of
  // its parent's threads, and perhaps their locks, so it leaves that pool alone and starts its own.
  static Pool& of_this_process() {
    static std::atomic<Pool*> current{nullptr};
    Pool* pool = current;
    if (pool != nullptr && pool->process_ == getpid()) return *pool;
    auto fresh = std::make_unique<Pool>();
    return current.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
  }

  // False if it is serving another call.
  bool try_to_run(int count, const Share& share) {
    if (busy_.exchange(true)) return false;
    const std::exception_ptr failure = run(count, share);
    busy_ = false;
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  std::exception_ptr run(int count, const Share& share) noexcept {
    std::exception_ptr failure;
    int offered = 0;
    try {
      for (; offered < count - 1; ++offered) mailbox(offered).offer(share);
      share(0);
    } catch (...) {
      failure = std::current_exception();
    }
    for (int i = 0; i < offered; ++i) mailboxes_[i]->try_to_run();
    for (int i = 0; i < offered; ++i) {
      if (const std::exception_ptr thrown = mailboxes_[i]->collect(); !failure) failure = thrown;
    }
    return failure;
  }

  Mailbox& mailbox(int helper) {
    if (helper == static_cast<int>(mailboxes_.size())) {
      Mailbox* added = mailboxes_.emplace_back(std::make_unique<Mailbox>(helper + 1)).get();
      try {
        helpers_.emplace_back([added] { added->serve(); });
      } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
        // The system has no thread to spare, so the caller will take these shares back.
      }
    }
    return *mailboxes_[helper];
  }

  const decltype(getpid()) process_ = getpid();
  std::atomic<bool> busy_{false};
  std::vector<std::unique_ptr<Mailbox>> mailboxes_;
  // Not detached: on MinGW's win32 threads, a detached thread's id is given to another.
  std::vector<std::thread> helpers_;
};

std::atomic<int> own_thread_count{0};

}  // namespace

void run_on_threads(int count, Share share) {
  if (count > 1 && run_on_borrowed_team(count, share)) return;
  if (count > 1 && Pool::of_this_process().try_to_run(count, share)) return;
  for (int i = 0; i < count; ++i) share(i);
}

int kernel_threads(int torch_threads) {
  const int own = own_thread_count;
  return own > 0 ? own : torch_threads;
}

int set_kernel_threads(int count) { return own_thread_count.exchange(count); }

}  // namespace torchmem
