// Chooses how the fused kernels divide a layer among blocks and threads.
#pragma once

#include <vector>

#include "core/convlstm/view.h"
#include "core/cuda/device.h"
#include "core/kernels/cuda/specs.h"

namespace torchmem::convlstm::cuda {

namespace gpu = kernels::gpu;
using torchmem::cuda::Card;

// What is to be tiled. The number of steps, and the lengths, play no part.
struct Job {
  LayerShape shape;
  Type type;
  bool allows_tf32;
  Card card;
  bool peephole = false;

  bool may_use_tensor_cores() const;
};

struct Tilings {
  gpu::Product forward, backward, input;
  gpu::Correlation weight;
  int splits;  // of the frames, with which the weight's gradient fills the card

  Type type() const { return static_cast<Type>(forward.precision.format); }
};

// Whether the kernels take such a layer: one on a 2-D grid, not in float64, whose frames and weight
// an int can index.
bool is_covered(const LayerShape& shape, Type type);

// Every tiling that fits the card's threads, registers and shared memory, for a covered layer.
std::vector<gpu::Product> product_candidates(const Job& job, int role);
std::vector<gpu::Correlation> correlation_candidates(const Job& job);

// A few unlike tilings that costs.h likes, to be timed on the card. The first is for use untimed,
// and in backward it fills the card if any can. There are none for a kernel of thousands of taps.
// Batches within the same power of two get the same.
std::vector<Tilings> shortlist_tilings(const Job& job);

// The power of two that stands for a batch.
Index batch_class(Index batch);

}  // namespace torchmem::convlstm::cuda
