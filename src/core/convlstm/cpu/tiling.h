// How Winograd's algorithm lays a layer out in memory.
//
// Channels are padded to whole vectors, h before x. An image holds one vector for each pixel of a
// padded grid. Gate columns come in blocks: i, f, o and g of one vector of hidden units.
#pragma once

#include "core/convlstm/shape.h"
#include "core/kernels/cpu_kernels.h"
#include "core/kernels/gate_math.h"

namespace torchmem::convlstm::cpu {

struct Tiling {
  Tiling(const LayerShape& layer, const kernels::CpuKernels& cpu,
         const kernels::WinogradKernels& variant)
      : shape(layer), kernels(cpu), transforms(variant) {}

  // An odd number of vectors keeps strided rows out of each other's cache sets.
  Index staggered(Index vectors) const { return (vectors | 1) * lanes; }

  const LayerShape shape;
  const kernels::CpuKernels& kernels;
  const kernels::WinogradKernels& transforms;

  const Index lanes = kernels.lanes;
  const Index tile = transforms.tile;
  const Index points = transforms.points;

  const Index h_vectors = ceil_div(shape.hidden, lanes);
  const Index x_vectors = ceil_div(shape.inputs, lanes);
  const Index vectors = h_vectors + x_vectors;
  const Index gate_vectors = kernels::kGates * h_vectors;
  const Index first_x = h_vectors * lanes;     // x's first channel
  const Index depth = first_x + shape.inputs;  // channels, less x's padding

  const Index tile_rows = ceil_div(shape.axes[0].size, tile);
  const Index tile_cols = ceil_div(shape.axes[1].size, tile);
  const Index tiles = tile_rows * tile_cols;
  const Index tile_tape = h_vectors * tile * tile * kernels::kTapeValues * lanes;

  const Index pitch = (tile_cols * tile + transforms.kernel - 1) * lanes;
  const Index image = staggered((tile_rows * tile + transforms.kernel - 1) * pitch / lanes);
  const Index origin = transforms.kernel / 2 * (pitch + lanes);  // the grid's first pixel

  // From one point's matrix to the next: [gate_vectors][depth][lanes], and its transpose,
  // [vectors][gate_vectors * lanes][lanes].
  const Index filter_stride = staggered(gate_vectors * depth);
  const Index transposed_stride = staggered(vectors * gate_vectors * lanes);
};

}  // namespace torchmem::convlstm::cpu
