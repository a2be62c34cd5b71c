// A model of a launch's time, in a processor's clocks. It only ranks tilings of the same work, and
// its constants are NVIDIA's published rates, not measurements.
#pragma once

#include "core/convlstm/cuda/tiling.h"

namespace torchmem::convlstm::cuda {

// What a thread is likely to need, and what it may have, with a margin for that guess.
int registers(const gpu::Product& p);
int registers(const gpu::Correlation& p);
inline constexpr int kMostRegisters = 208;

// The blocks that a processor can hold if each thread takes that margin too.
int assured_blocks(int threads, int registers);

double clocks(const gpu::Product& p, Index frames, const Card& card);
double clocks(const gpu::Correlation& p, Index frames, Index splits, const Card& card);

// The most splits whose blocks all run at once, and all have work.
Index filling_splits(const gpu::Correlation& p, Index frames, const Card& card);

}  // namespace torchmem::convlstm::cuda
