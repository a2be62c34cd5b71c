// One step's arithmetic, on a block of tiles at a time. At each point of the transformed tile, with
// V the inputs (tiles x channels) and U the weights (channels x gates):
//
//   forward    M = V U                    backward    dU += V' dM,   dV = dM U'
//
// Backward is the exact adjoint of forward, so one transform of the gates' gradients serves both
// products, and dU returns to the weights' shape once, after the last step.
#pragma once

#include "core/convlstm/cpu/winograd/tiling.h"
#include "core/convlstm/cpu/worker.h"

namespace torchmem::convlstm::cpu::winograd {

// What the threads of a pass share and only read.
struct Shared {
  Buffer filters, transposed;
  Buffer bias;       // see bias_offset()
  Buffer peepholes;  // (h_vectors, kPeepholes, lanes)
  std::vector<Tile> tiles;
  std::vector<Stretch> stretches;
  std::vector<Index> piece_offsets;
  bool tape_outlasts_cache = false;
};

struct Images {
  Buffer buffer;  // [group][vectors][image]
  Index channels = 0, vectors = 0, image = 0;

  float* at(Index sample, Index vector) const {
    return buffer.data + (sample * vectors + vector) * image;
  }
};

// Consecutive tiles of a group.
struct TileRange {
  Index first, count;
};

class BlockRunner {
 public:
  // A block has at most `block` tiles, and `threads` share each of its stages.
  BlockRunner(const Tiling& tiling, const Shared& shared, Index block, int threads,
              const Work& work, Workspace& space);

  struct ForwardImages {
    const Images &x, &h, &next_h, &c;
  };
  void forward(const Step& step, TileRange tiles, const ForwardImages& images) const;

  // It adds to `dx` and `next_dh`, as far as the tiles' patches reach.
  struct BackwardImages {
    const Images &x, &h, &dh, &dc, &dx, &next_dh, &unmasked_h;
  };
  void backward(const Step& step, TileRange tiles, const BackwardImages& images) const;

  Buffer dfilters;    // like Shared::filters
  Buffer dbias;       // by column
  Buffer dpeepholes;  // like Shared::peepholes, once for each tile of a block

 private:
  struct Points {
    Buffer buffer;  // [points][block][row]
    Index row, stride;
    float* at(Index point, Index tile) const { return buffer.data + point * stride + tile * row; }
  };

  struct Place {
    Index sample, tile;
  };

  // Of V's channels, or of vectors of them.
  struct Rows {
    Index first, end;
  };

  Points new_points(Workspace& space, Index floats) const;
  Patch patch_of(const Points& points, Index tile, Index first, Index lead) const;
  Patch patch_of(const Images& images, Place place, Index vector, Index piece) const;
  kernels::Ahead ahead(const Buffer& buffer, Index stride, Index point, bool wanted = true) const;

  template <class Visit>
  void for_each_tile(TileRange block, Index begin, Index end, const Visit& visit) const;
  template <class Visit>
  void for_each_block(TileRange tiles, const Visit& visit) const;
  template <class Visit>
  void for_each_gate_block(const Step& step, TileRange block, const Images& h, const Images& c,
                           const Images& h_before, const Visit& visit) const;

  void expand_inputs(const Step& step, TileRange block, const Images& x, const Images& h) const;
  void reduce_inputs(TileRange block, Index first, const Images& to) const;
  Rows rows_read(const Step& step, const Stretch& stretch) const;
  void products(const Step& step, Index tiles, Index point) const;
  void add_parameter_gradients(const Step& step, Index tiles, Index point) const;
  kernels::Gemm input_product(Index tiles, Index point, Rows vectors, bool of_x, bool of_h) const;
  void input_gradients(const Step& step, Index tiles, Index point) const;

  const Tiling& t_;
  const kernels::GateFunctions& gates_ = t_.kernels.gates(t_.shape.cell);
  const Shared& shared_;
  const Index block_;
  const int threads_;
  const Points v_, m_;
  const bool fetches_;
};

}  // namespace torchmem::convlstm::cpu::winograd
