#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "core/borrowed_team.h"
#include "core/threads.h"
#include "support.h"

using namespace cases;
using namespace torchmem;

#if defined(__linux__) && AT_PARALLEL_OPENMP
TEST_CASE("the op borrows LibTorch's team, from any thread, but not in a forked child") {
  const Threads two(2);
  run_core(make_problem({}, at::kFloat));
  std::array<bool, 2> inside{};
  const auto ask = [&](int i) { inside[i] = at::in_parallel_region(); };
  std::thread([&] { run_on_threads(2, ask); }).join();
  CHECK(inside == std::array{true, true});
  CHECK_THROWS_AS(run_on_threads(2, [](int i) { std::array<int, 1>{}.at(i); }), std::out_of_range);

  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    std::atomic<int> runs{0};
    const auto count = [&](int /*share*/) { ++runs; };
    run_on_threads(2, count);
    _exit(runs == 2 && !run_on_borrowed_team(2, count) ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

TEST_CASE(
    "a team that has run the kernels soon stops spinning, unless the user has said otherwise") {
  const auto spin_time = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "kmp_get_blocktime"));
  if (spin_time == nullptr) return;  // GNU's runtime has no such setting
  const Threads two(2);
  run_core(make_problem({}, at::kFloat));
  const auto on_new_thread = [&] {
    int before = 0, after = 0;
    std::thread([&] {
      before = spin_time();
      run_on_threads(2, [](int /*share*/) {});
      after = spin_time();
    }).join();
    return std::pair(before, after);
  };
  setenv("KMP_BLOCKTIME", "200", 1);
  const auto [before, after] = on_new_thread();
  CHECK(after == before);
  unsetenv("KMP_BLOCKTIME");
  unsetenv("OMP_WAIT_POLICY");
  CHECK(on_new_thread().second == 1);
}
#endif

TEST_CASE("a library without OpenMP has no team to lend") {
  const auto one = [] { return 1; };
  CHECK_FALSE(borrow_team_of(reinterpret_cast<const void*>(&getpid), one));
  CHECK_FALSE(borrow_team_of(nullptr, one));
}
