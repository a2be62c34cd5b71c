// Copies, masks or clears frames.
#pragma once

#include "core/kernels/cuda/arguments.h"
#include "core/kernels/cuda/specs.h"

namespace torchmem::kernels::gpu {

// A block takes this many neighbouring values of one frame.
inline constexpr int kCopiedEach = 4;
inline constexpr int kCopyBlock = kCopiedEach * kPlainThreads;

TORCHMEM_DEVICE void copy_frames(const Plain& spec, const CopyArguments& a) {
  const int frame_blocks = pieces(a.size, kCopyBlock);
  const int sample = block_index() / frame_blocks / a.steps;
  const int step = block_index() / frame_blocks % a.steps;
  const int first = block_index() % frame_blocks * kCopyBlock + thread_index();
  Word bits[kCopiedEach] = {};
  TORCHMEM_DEVICE_UNROLL
  for (int i = 0; i < kCopiedEach; ++i) {
    const int index = first + i * kPlainThreads;
    if (index < a.size && a.from.defined()) {
      bits[i] = load_bits(spec.format, a.from.at(sample, step), index);
      if (a.mask.defined()) {
        const float factor = load(spec.format, a.mask.at(sample), index);
        bits[i] = encode(spec.format, decode(spec.format, bits[i]) * factor);
      }
    }
  }
  TORCHMEM_DEVICE_UNROLL
  for (int i = 0; i < kCopiedEach; ++i) {
    const int index = first + i * kPlainThreads;
    if (index < a.size) store_bits(spec.format, a.to.at(sample, step), index, bits[i]);
  }
}

}  // namespace torchmem::kernels::gpu
