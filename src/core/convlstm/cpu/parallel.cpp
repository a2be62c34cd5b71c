#include "core/convlstm/cpu/parallel.h"

#include "core/threads.h"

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

void for_ranges(int threads, Index count, FunctionRef<void(Index, Index)> body) {
  const auto shares = static_cast<int>(std::min<Index>(threads, count));
  run_on_threads(shares, [&](int share) {
    [[maybe_unused]] const FlushSubnormals flush;
    body(count * share / shares, count * (share + 1) / shares);
  });
}

}  // namespace torchmem::convlstm::cpu
