#include "core/borrowed_team.h"

#ifdef __linux__
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <optional>

#include "core/fork.h"

namespace torchmem {
namespace {

// The C interface that GNU's, LLVM's and Intel's runtimes share.
struct Runtime {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  int (*thread_number)();
  int (*thread_count)();
  int (*usual_count)();
  void (*set_usual_count)(int);
  void (*set_spin_milliseconds)(int);  // null in GNU's, whose teams spin only briefly
};

struct Job {
  const Runtime& runtime;
  const int count;
  const FunctionRef<void(int)> share;
  std::atomic<bool> failed{false};
  std::exception_ptr failure{};
};

std::atomic<const Runtime*> borrowed{nullptr};

std::optional<Runtime> runtime_in(void* scope) {
  const auto find = [&](const char* name, auto& function) {
    function = reinterpret_cast<std::decay_t<decltype(function)>>(dlsym(scope, name));
    return function != nullptr;
  };
  Runtime runtime{};
  find("kmp_set_blocktime", runtime.set_spin_milliseconds);
  if (find("GOMP_parallel", runtime.parallel) &&
      find("omp_get_thread_num", runtime.thread_number) &&
      find("omp_get_num_threads", runtime.thread_count) &&
      find("omp_get_max_threads", runtime.usual_count) &&
      find("omp_set_num_threads", runtime.set_usual_count)) {
    return runtime;
  }
  return {};
}

// Whether the library's calls are bound to this runtime: it then sees a change that is made here.
bool serves(const Runtime& runtime, int (*thread_count)()) {
  const int changed = thread_count() + 1;
  const int old = runtime.usual_count();
  runtime.set_usual_count(changed);
  const bool is_seen = thread_count() == changed;
  runtime.set_usual_count(old);
  return is_seen;
}

// Each calling thread has a team of its own, and R torch runs backward on other threads than
// forward. LLVM's and Intel's idle teams spin for 200 ms, on the cores that the next one needs.
bool shorten_spinning(const Runtime& runtime) {
  constexpr int kMilliseconds = 1;
  const bool is_users_choice =
      std::getenv("KMP_BLOCKTIME") != nullptr || std::getenv("OMP_WAIT_POLICY") != nullptr;
  if (runtime.set_spin_milliseconds == nullptr || is_users_choice) return false;
  runtime.set_spin_milliseconds(kMilliseconds);
  return true;
}

// The team may be smaller than was asked for.
void run_shares(void* data) {
  Job& job = *static_cast<Job*>(data);
  for (int i = job.runtime.thread_number(); i < job.count; i += job.runtime.thread_count()) {
    try {
      job.share(i);
    } catch (...) {
      if (!job.failed.exchange(true)) job.failure = std::current_exception();
    }
  }
}

}  // namespace

bool borrow_team_of(const void* address, int (*thread_count)()) {
  Dl_info info{};
  if (dladdr(address, &info) == 0) return false;
  void* library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  // A process may hold two runtimes, such as R's and the official LibTorch's. The library has its
  // own if it was opened with RTLD_DEEPBIND, as R torch opens it, and otherwise the program's.
  for (void* scope : {library, static_cast<void*>(RTLD_DEFAULT)}) {
    const std::optional<Runtime> runtime = runtime_in(scope);
    if (runtime && serves(*runtime, thread_count)) {
      borrowed = new Runtime(*runtime);
      return true;
    }
  }
  return false;
}

bool run_on_borrowed_team(int count, FunctionRef<void(int)> share) {
  const Runtime* runtime = borrowed;
  if (runtime == nullptr || is_forked_child()) return false;
  [[maybe_unused]] thread_local const bool is_shortened = shorten_spinning(*runtime);
  Job job{*runtime, count, share};
  // GNU's runtime ends the threads that a smaller team leaves out, and must later start new ones.
  runtime->parallel(run_shares, &job, std::max(count, runtime->usual_count()), 0);
  if (job.failure) std::rethrow_exception(job.failure);
  return true;
}

}  // namespace torchmem
#else
bool torchmem::borrow_team_of(const void* /*address*/, int (* /*thread_count*/)()) { return false; }
bool torchmem::run_on_borrowed_team(int /*count*/, FunctionRef<void(int)> /*share*/) {
  return false;
}
#endif
