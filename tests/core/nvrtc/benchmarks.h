// The layers of the four benchmark shapes of inst/bench/protocol.R, and some real cards.
#pragma once

#include "core/convlstm/cuda/program.h"

namespace benchmarks {

using torchmem::convlstm::Index;
using torchmem::convlstm::LayerShape;
using torchmem::cuda::Card;

inline LayerShape layer(Index batch, Index steps, Index inputs, Index hidden, Index side,
                        Index kernel) {
  return {batch, steps, inputs, hidden, {{side, kernel}, {side, kernel}}};
}

struct Benchmark {
  std::string name;
  std::vector<LayerShape> layers;
};

inline const LayerShape kVideoAbove = layer(4, 10, 128, 128, 16, 5);
inline const std::vector<Benchmark> kBenchmarks{
    {"tutorial", {layer(100, 5, 1, 64, 24, 3), layer(100, 5, 64, 1, 24, 3)}},
    {"video", {layer(4, 10, 16, 128, 16, 5), kVideoAbove, kVideoAbove, kVideoAbove}},
    {"long", {layer(4, 100, 4, 32, 32, 3), layer(4, 100, 32, 32, 32, 3)}},
    {"small", {layer(4, 12, 1, 16, 16, 3)}}};

// A GeForce GTX 970, a T4, a GeForce RTX 3060 and an H100.
inline const std::vector<Card> kCards{{52, 13, 48 << 10, 96 << 10, true},
                                      {75, 40, 64 << 10, 64 << 10},
                                      {86, 28, 99 << 10, 100 << 10, true},
                                      {90, 132, 227 << 10, 228 << 10}};

}  // namespace benchmarks
