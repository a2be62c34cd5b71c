#include "core/borrowed_team.h"

#ifdef __linux__
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <exception>

namespace torchmem {
namespace {

// The C interface that GNU's, LLVM's and Intel's runtimes share.
struct Runtime {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  int (*thread_number)();
  int (*thread_count)();
  int (*usual_count)();
};

struct Job {
  const Runtime& runtime;
  const int count;
  const FunctionRef<void(int)> share;
  std::atomic<bool> failed{false};
  std::exception_ptr failure{};
};

// In a forked child, GNU's runtime would wait for ever for its parent's threads.
const pid_t kLoadedIn = getpid();
std::atomic<const Runtime*> borrowed{nullptr};

// As the dynamic linker binds the library's own calls: the program's symbols come first.
template <class Function>
bool find(void* library, const char* name, Function& function) {
  void* own = dlsym(library, name);
  void* global = dlsym(RTLD_DEFAULT, name);
  function = reinterpret_cast<Function>(global != nullptr ? global : own);
  return own != nullptr;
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

bool borrow_team_of(const void* address) {
  Dl_info info{};
  if (dladdr(address, &info) == 0) return false;
  void* library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  Runtime runtime{};
  if (library == nullptr || !find(library, "GOMP_parallel", runtime.parallel) ||
      !find(library, "omp_get_thread_num", runtime.thread_number) ||
      !find(library, "omp_get_num_threads", runtime.thread_count) ||
      !find(library, "omp_get_max_threads", runtime.usual_count)) {
    return false;
  }
  static const Runtime first = runtime;
  borrowed = &first;
  return true;
}

bool run_on_borrowed_team(int count, FunctionRef<void(int)> share) {
  const Runtime* runtime = borrowed;
  if (runtime == nullptr || getpid() != kLoadedIn) return false;
  Job job{*runtime, count, share};
  // GNU's runtime ends the threads that a smaller team leaves out, and must later start new ones.
  runtime->parallel(run_shares, &job, std::max(count, runtime->usual_count()), 0);
  if (job.failure) std::rethrow_exception(job.failure);
  return true;
}

}  // namespace torchmem
#else
bool torchmem::borrow_team_of(const void* /*address*/) { return false; }
bool torchmem::run_on_borrowed_team(int /*count*/, FunctionRef<void(int)> /*share*/) {
  return false;
}
#endif
