#include "libtorch/memory/spill/host_copies.h"

#include <c10/core/CPUAllocator.h>

namespace torchmem::memory {
namespace {

// At most an eighth more, so that shapes that vary a little share their blocks.
Bytes host_block_size(Bytes size) {
  Bytes step = 1;
  while (16 * step <= size) step *= 2;
  return (size + step - 1) / step * step;
}

}  // namespace

HostCopy::HostCopy(c10::Device of_card, Bytes for_size)
    : card(of_card),
      size(host_block_size(for_size)),
      data(c10::GetCPUAllocator()->allocate(size)),
      link(cuda::link_to_card(card, data.get(), size)) {}

std::shared_ptr<HostCopy> HostCopies::share(std::unique_ptr<HostCopy> block) {
  return {block.release(), [this](HostCopy* returned) {
            std::unique_ptr<HostCopy> owned(returned);
            if (owned->is_in_file) return;
            spare_.emplace(std::pair{returned->card.index(), returned->size},
                           Spare{std::move(owned), steady_seconds()});
          }};
}

std::shared_ptr<HostCopy> HostCopies::take(c10::Device card, Bytes size) {
  auto found = spare_.extract({card.index(), host_block_size(size)});
  return found ? share(std::move(found.mapped().block)) : nullptr;
}

Bytes HostCopies::spare_size() const {
  Bytes total = 0;
  for (const auto& [key, spare] : spare_) total += spare.block->size;
  return total;
}

void HostCopies::release_idle(double seconds) {
  for (auto each = spare_.begin(); each != spare_.end();) {
    each = each->second.since <= seconds ? spare_.erase(each) : std::next(each);
  }
}

}  // namespace torchmem::memory
