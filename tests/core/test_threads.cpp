#include <catch2/catch.hpp>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <set>
#include <stdexcept>
#include <thread>

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "core/convlstm/cpu/select.h"
#include "core/convlstm/groups.h"
#include "core/threads.h"
#include "problem.h"

using namespace problem;
using torchmem::run_on_threads;

namespace {

const int kCores = static_cast<int>(std::max(std::thread::hardware_concurrency(), 2U));

// Holds each thread until `count` different ones have come, or until that is plainly hopeless.
class Meeting {
 public:
  explicit Meeting(int count) : count_(count) {}

  void attend() {
    std::unique_lock<std::mutex> lock(mutex_);
    present_.insert(std::this_thread::get_id());
    changed_.notify_all();
    changed_.wait_until(lock, end_, [&] { return is_complete(); });
  }

  bool is_complete() const { return static_cast<int>(present_.size()) == count_; }

 private:
  const int count_;
  const std::chrono::steady_clock::time_point end_ =
      std::chrono::steady_clock::now() + std::chrono::seconds(30);
  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<std::thread::id> present_;
};

bool runs_all_at_once(int count) {
  Meeting meeting(count);
  run_on_threads(count, [&](int) { meeting.attend(); });
  return meeting.is_complete();
}

bool runs_each_once(int count, int rounds) {
  std::vector<int> runs(count);
  for (int round = 0; round < rounds; ++round) run_on_threads(count, [&](int i) { ++runs[i]; });
  return runs == std::vector<int>(count, rounds);
}

}  // namespace

TEST_CASE("shares run at the same time on every core, also once the helpers have slept") {
  CHECK(runs_all_at_once(kCores));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  CHECK(runs_all_at_once(kCores));
  CHECK(runs_all_at_once(kCores + 3));
}

TEST_CASE("a layer gives every core a group of samples") {
  const LayerShape shape{4 * kCores, 2, 1, 16, {{16, 3}, {16, 3}}};
  for (const char* convolution : {"winograd", "planar"}) {
    HeapHost host;
    const auto backend =
        cpu::select_backend(shape, options_named("auto", convolution, "auto"), {kCores});
    Meeting meeting(kCores);
    for_each_group(shape.batch, backend->start({true}, host)->partition(), Deal::kFixed,
                   [&](int, const Window&) { meeting.attend(); });
    CHECK(meeting.is_complete());
  }
}

TEST_CASE("each share runs once, whoever takes it") {
  for (const int count : {0, 1, 2, 7}) CHECK(runs_each_once(count, 2000));
}

TEST_CASE("any thread may call, several at once, and from inside a share") {
  std::atomic<int> sound{0};
  std::vector<std::thread> callers;
  for (int i = 0; i < 4; ++i) callers.emplace_back([&] { sound += runs_each_once(3, 500); });
  for (std::thread& caller : callers) caller.join();
  run_on_threads(2, [&](int) { sound += runs_each_once(3, 5); });
  std::thread([&] { sound += runs_all_at_once(3); }).join();
  CHECK(sound == 7);
}

TEST_CASE("an error on any thread reaches the caller, after every share has ended") {
  for (const int failing : {0, 2}) {
    Meeting meeting(3);
    std::atomic<int> ended{0};
    const auto share = [&](int i) {
      meeting.attend();
      if (i == failing) throw std::runtime_error("a share failed");
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      ++ended;
    };
    CHECK_THROWS_WITH(run_on_threads(3, share), "a share failed");
    CHECK(ended == 2);
    CHECK(runs_each_once(3, 1));
  }
}

#ifndef _WIN32
TEST_CASE("a child that is forked while the helpers are busy starts its own") {
  Meeting started(3), forked(3);
  std::thread busy([&] {
    run_on_threads(2, [&](int) {
      started.attend();
      forked.attend();
    });
  });
  started.attend();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(runs_all_at_once(3) && runs_each_once(3, 100) ? 0 : 1);
  }
  forked.attend();
  busy.join();
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  CHECK(runs_all_at_once(3));
}
#endif
