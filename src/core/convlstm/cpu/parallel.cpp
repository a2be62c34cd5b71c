#include "core/convlstm/cpu/parallel.h"

#include <exception>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace torchmem::convlstm::cpu {
namespace {

#if defined(__x86_64__)
class FlushSubnormals {
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | kFlushInputsAndResults); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushInputsAndResults = 0x8040;
  const unsigned saved_ = _mm_getcsr();
};
#else
struct FlushSubnormals {};
#endif

}  // namespace

void run_on_threads(int threads, c10::function_ref<void(int)> body) {
  if (threads == 1) return body(0);
  std::exception_ptr failure;
#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (int i = 0; i < threads; ++i) {
    try {
      body(i);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void for_ranges(int threads, Index count, c10::function_ref<void(Index, Index)> body) {
  run_on_threads(count > 1 ? threads : 1, [&](int thread) {
    [[maybe_unused]] const FlushSubnormals flush;
    const Index shares = count > 1 ? threads : 1;
    body(count * thread / shares, count * (thread + 1) / shares);
  });
}

}  // namespace torchmem::convlstm::cpu
