// Each child inherits the writing end of a pipe, which hangs up when the child is gone.
#include "libtorch/memory/spill/forks.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <map>
#include <mutex>

namespace torchmem::memory::forks {
namespace {

struct Children {
  std::mutex mutex;  // held over a fork
  int watchers = 0;
  std::int64_t count = 0;
  std::map<std::int64_t, int> pipes;  // by the count before the fork; -1 never hangs up
  int writing_end = -1;

  void drop_ended() {
    for (auto each = pipes.begin(); each != pipes.end();) {
      pollfd question{each->second, POLLIN, 0};
      if (poll(&question, 1, 0) <= 0) {
        ++each;
      } else {
        close(each->second);
        each = pipes.erase(each);
      }
    }
  }
};

Children& children() {
  static auto* const all = new Children;
  return *all;
}

void before_fork() {
  Children& all = children();
  all.mutex.lock();
  int ends[] = {-1, -1};
  if (all.watchers > 0) {
    all.drop_ended();
    if (pipe(ends) == 0) {
      for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    }
    all.pipes[all.count++] = ends[0];
  }
  all.writing_end = ends[1];
}

void after_fork_in_parent() {
  if (children().writing_end >= 0) close(children().writing_end);
  children().mutex.unlock();
}

void after_fork_in_child() { children().mutex.unlock(); }

}  // namespace

void watch(int change) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  const std::lock_guard<std::mutex> lock(children().mutex);
  children().watchers += change;
}

std::int64_t count() {
  const std::lock_guard<std::mutex> lock(children().mutex);
  return children().count;
}

bool is_any_running(std::int64_t from, std::int64_t to) {
  if (from == to) return false;
  Children& all = children();
  const std::lock_guard<std::mutex> lock(all.mutex);
  all.drop_ended();
  return all.pipes.lower_bound(from) != all.pipes.lower_bound(to);
}

}  // namespace torchmem::memory::forks
