// Workspace for the CPU kernels.
#pragma once

#include "core/convlstm/host.h"

namespace torchmem::convlstm::cpu {

// Floats that a Workspace owns. `data` is null when there are none, and in a dry run.
struct Buffer {
  float* data = nullptr;
  Index size = 0;
};

// Takes a pass's buffers from the host, so that they are counted and cached like any tensor.
class Workspace {
 public:
  explicit Workspace(Host& host) : host_(host) {}

  Buffer floats(Index size);
  // These hold zeros only after clear().
  Buffer zeros(Index size) { return to_clear_.emplace_back(floats(size)); }
  void clear(int threads) const;

 private:
  Host& host_;
  std::vector<Block> blocks_;
  std::vector<Buffer> to_clear_;
};

// Adds `share` to `total`, which has its size.
void add_to(const Buffer& total, const Buffer& share, int threads);

template <class Float>
Float* offset_or_null(Float* base, Index offset) {
  return base != nullptr ? base + offset : nullptr;
}

}  // namespace torchmem::convlstm::cpu
