#include "core/convlstm/cpu/buffer.h"

#include "core/convlstm/cpu/parallel.h"
#include "core/kernels/cpu_kernels.h"

namespace torchmem::convlstm::cpu {

Buffer Workspace::floats(Index size) {
  if (size == 0) return {};
  blocks_.push_back(host_.allocate(Type::kFloat32, size));
  return {static_cast<float*>(blocks_.back().data), size};
}

void Workspace::clear(int threads) const {
  for (const Buffer& buffer : to_clear_) {
    for_ranges(threads_for(buffer.size, threads), buffer.size, [&](Index begin, Index end) {
      std::fill(buffer.data + begin, buffer.data + end, 0.0F);
    });
  }
}

void add_to(const Buffer& total, const Buffer& share, int threads) {
  const kernels::CpuKernels& fastest = *kernels::supported_kernels().front();
  for_ranges(threads_for(total.size, threads), total.size, [&](Index begin, Index end) {
    fastest.copy_rows(share.data + begin, 0, total.data + begin, 0, 1, end - begin, true);
  });
}

}  // namespace torchmem::convlstm::cpu
