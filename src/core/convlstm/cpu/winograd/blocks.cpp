#include "core/convlstm/cpu/winograd/blocks.h"

#include "core/convlstm/cpu/parallel.h"

namespace torchmem::convlstm::cpu::winograd {
namespace {

using kernels::AxisTransforms;
using kernels::Form;
using kernels::Gemm;
using kernels::kColumns;
using kernels::kMostVectors;
using kernels::kPeepholes;
using kernels::TileGates;

// What a block reads and writes stays in the second-level cache up to here, and is not fetched.
constexpr Index kCachedFloats = Index{3} << 16;

// The last vector of x's channels may start anywhere in a row of V, and is written whole.
Index input_row(const Tiling& t) { return t.depth - t.shape.inputs + t.x_vectors * t.lanes; }

// What a stretch's product fetches, of all that the next point needs.
kernels::Ahead share_of(const kernels::Ahead& all, const Stretch& stretch) {
  const auto at = [&](double part) {
    return static_cast<Index>(part * static_cast<double>(all.size));
  };
  return {offset_or_null(all.data, at(stretch.from)), at(stretch.to) - at(stretch.from)};
}

}  // namespace

BlockRunner::BlockRunner(const Tiling& tiling, const Shared& shared, Index block, int threads,
                         const Work& work, Workspace& space)
    : t_(tiling),
      shared_(shared),
      block_(block),
      threads_(threads),
      v_(new_points(space, input_row(t_))),
      m_(new_points(space, t_.columns)),
      fetches_(v_.buffer.size + m_.buffer.size + t_.points * t_.filter_stride > kCachedFloats) {
  if (work.backward) dpeepholes = space.zeros(block * shared.peepholes.size);
  if (work.parameter_gradients) {
    dfilters = space.zeros(t_.points * t_.filter_stride);
    dbias = space.zeros(t_.gate_vectors * t_.lanes);
  }
}

BlockRunner::Points BlockRunner::new_points(Workspace& space, Index floats) const {
  // Short rows never meet in a cache set, and a spare vector would be a large part of them.
  constexpr Index kLongestPlainRow = 7;
  const Index vectors = ceil_div(floats, t_.lanes);
  const Index row = vectors <= kLongestPlainRow ? vectors * t_.lanes : t_.staggered(vectors);
  const Index stride = t_.staggered(block_ * row / t_.lanes);
  return {space.floats(t_.points * stride), row, stride};
}

Patch BlockRunner::patch_of(const Points& points, Index tile, Index first, Index lead) const {
  return {points.at(0, tile) + first, t_.cols.transforms->points * points.stride, points.stride,
          t_.lanes, fetches_ ? lead : 0};
}

Patch BlockRunner::patch_of(const Images& images, Place place, Index vector, Index piece) const {
  const Index offset = shared_.tiles[place.tile].offset + shared_.piece_offsets[piece];
  return {images.at(place.sample, vector) + offset, t_.row_stride, t_.col_stride, t_.image,
          fetches_ ? t_.tile_step : 0};
}

// Calls visit(index in the block, place) on a range of a block's tiles.
template <class Visit>
void BlockRunner::for_each_tile(TileRange block, Index begin, Index end, const Visit& visit) const {
  Place place{(block.first + begin) / t_.tiles, (block.first + begin) % t_.tiles};
  for (Index i = begin; i < end; ++i) {
    visit(i, place);
    if (++place.tile == t_.tiles) place = {place.sample + 1, 0};
  }
}

// One point's share of a buffer. There is nothing past the last point.
kernels::Ahead BlockRunner::ahead(const Buffer& buffer, Index stride, Index point,
                                  bool wanted) const {
  if (!fetches_ || !wanted || point == t_.points || buffer.data == nullptr) return {};
  return {buffer.data + point * stride, stride};
}

template <class Visit>
void BlockRunner::for_each_block(TileRange tiles, const Visit& visit) const {
  const Index blocks = ceil_div(tiles.count, block_);
  for (Index i = 0; i < blocks; ++i) {
    const Index first = tiles.count * i / blocks;
    visit(TileRange{tiles.first + first, tiles.count * (i + 1) / blocks - first});
  }
}

// Calls visit(the gates, their products, their pre-activations, the vectors in those two) for each
// vector of hidden units of each tile.
template <class Visit>
void BlockRunner::for_each_gate_block(const Step& step, TileRange block, const Images& h,
                                      const Images& c, const Images& h_before,
                                      const Visit& visit) const {
  const Index pixel = kColumns * t_.lanes;
  const Index z_row = t_.cols.transforms->tile * pixel;
  const Index peepholes = kPeepholes * t_.lanes;
  const Index vector_tape = t_.pixel_tape / t_.h_vectors;
  for_ranges(threads_, block.count, [&](Index begin, Index end) {
    alignas(64) float z[kernels::kMostTile * kernels::kMostTile * kColumns * kernels::kMostLanes];
    for_each_tile(block, begin, end, [&](Index i, Place place) {
      const Tile& tile = shared_.tiles[place.tile];
      const Index at = t_.origin + tile.offset;
      float* tape = offset_or_null(step.tape_of(place.sample), tile.pixels_before * t_.pixel_tape);
      const Index block_tape = tile.rows * tile.cols * vector_tape;
      for (Index v = 0; v < t_.h_vectors; ++v) {
        const TileGates gates{t_.units(v),
                              tile.rows,
                              tile.cols,
                              z,
                              z_row,
                              offset_or_null(shared_.bias.data, v * pixel),
                              h.at(place.sample, v) + at,
                              c.at(place.sample, v) + at,
                              t_.row_stride,
                              t_.col_stride,
                              offset_or_null(tape, v * block_tape),
                              shared_.tape_outlasts_cache,
                              offset_or_null(shared_.peepholes.data, v * peepholes),
                              offset_or_null(dpeepholes.data, (i * t_.h_vectors + v) * peepholes),
                              step.has_h ? h_before.at(place.sample, v) + at : nullptr};
        const Index column = t_.first_column(v);
        const Index next = v + 1 < t_.h_vectors ? t_.first_column(v + 1) : m_.row;
        Patch sums = patch_of(m_, i, column, next - column);
        sums.vector = t_.vector_stride(v);
        visit(gates, sums, Patch{z, z_row, pixel, t_.lanes},
              std::min<Index>(kColumns, t_.gate_vectors - v * kColumns));
      }
    });
    if (shared_.tape_outlasts_cache) t_.kernels.flush_writes();
  });
}

// Each vector is written whole, so its spare lanes fall on channels that are written later.
void BlockRunner::expand_inputs(const Step& step, TileRange block, const Images& x,
                                const Images& h) const {
  const auto expand = [&](Index i, Place place, const Images& from, Index first) {
    for (Index piece = 0; piece < t_.pieces; ++piece, first += from.channels) {
      for (Index v = 0; v < from.vectors; v += kMostVectors) {
        t_.apply(&AxisTransforms::expand_input, patch_of(from, place, v, piece),
                 patch_of(v_, i, first + v * t_.lanes, v_.row),
                 std::min(kMostVectors, from.vectors - v));
      }
    }
  };
  for_ranges(threads_, block.count, [&](Index begin, Index end) {
    for_each_tile(block, begin, end, [&](Index i, Place place) {
      if (step.has_h) expand(i, place, h, 0);
      expand(i, place, x, t_.first_x);
    });
  });
}

// Adds dV's channels from `first` on to the images. Patches overlap, so threads take whole images.
void BlockRunner::reduce_inputs(TileRange block, Index first, const Images& to) const {
  const Index first_sample = block.first / t_.tiles;
  const Index samples = ceil_div(block.first + block.count, t_.tiles) - first_sample;
  const Index width = std::clamp<Index>(samples * to.vectors / threads_, 1, kMostVectors);
  for_each(threads_, samples, ceil_div(to.vectors, width), [&](Index s, Index part) {
    const Index v = part * width;
    const Index start = (first_sample + s) * t_.tiles - block.first;
    const Index stop = std::min(start + t_.tiles, block.count);
    for_each_tile(block, std::max<Index>(start, 0), stop, [&](Index i, Place place) {
      for (Index piece = 0; piece < t_.pieces; ++piece) {
        t_.apply(&AxisTransforms::reduce_input,
                 patch_of(v_, i, first + piece * to.channels + v * t_.lanes, v_.row),
                 patch_of(to, place, v, piece), std::min(width, to.vectors - v));
      }
    });
  });
}

// A zero state is left out. A stretch that would then read nothing reads x, through its zero
// weights, which clears its sums.
BlockRunner::Rows BlockRunner::rows_read(const Step& step, const Stretch& stretch) const {
  const bool reads_h = stretch.reads_h && step.has_h;
  return {reads_h ? 0 : t_.first_x, stretch.reads_x || !reads_h ? t_.depth : t_.first_x};
}

// M = V U
void BlockRunner::products(const Step& step, Index tiles, Index point) const {
  const Index lanes = t_.lanes;
  const Index panel = t_.depth * lanes;
  const float* u = shared_.filters.data + point * t_.filter_stride;
  for (const Stretch& stretch : shared_.stretches) {
    const auto [first, end] = rows_read(step, stretch);
    Gemm job{Form::kByRows, tiles, stretch.vectors, end - first};
    job.a = {v_.at(point, 0) + first, v_.row, 1};
    job.b = {u + stretch.first * panel + first * lanes, lanes, panel};
    job.c = {m_.at(point, 0) + stretch.first * lanes, m_.row, lanes};
    job.ahead[0] = share_of(ahead(v_.buffer, v_.stride, point + 1, step.has_h), stretch);
    job.ahead[1] =
        share_of(ahead(shared_.filters, t_.filter_stride, point + 1, step.has_h), stretch);
    job.ahead[2] = share_of(ahead(m_.buffer, m_.stride, point + 1), stretch);
    t_.kernels.gemm(job);
  }
}

// dU += V' dM
void BlockRunner::add_parameter_gradients(const Step& step, Index tiles, Index point) const {
  const Index lanes = t_.lanes;
  const Index panel = t_.depth * lanes;
  float* du = dfilters.data + point * t_.filter_stride;
  for (const Stretch& stretch : shared_.stretches) {
    const auto [first, end] = rows_read(step, stretch);
    Gemm job{Form::kByColumns, end - first, stretch.vectors, tiles};
    job.a = {v_.at(point, 0) + first, 1, v_.row};
    job.b = {m_.at(point, 0) + stretch.first * lanes, m_.row, lanes};
    job.c = {du + stretch.first * panel + first * lanes, lanes, panel};
    job.accumulate = true;
    job.ahead[0] =
        share_of(ahead(shared_.transposed, t_.transposed_stride, point, step.has_h), stretch);
    job.ahead[1] = share_of(ahead(v_.buffer, v_.stride, point + 1, step.has_h), stretch);
    t_.kernels.gemm(job);
  }
  if (point == t_.sum_point) {
    const float one = 1;
    t_.kernels.gemm({Form::kByColumns,
                     1,
                     t_.gate_vectors,
                     tiles,
                     {&one, 1, 0},
                     {m_.at(point, 0), m_.row, lanes},
                     {dbias.data, 0, lanes},
                     true});
  }
}

// Some vectors of dV, from the first column that reads what they hold to the last.
Gemm BlockRunner::input_product(Index tiles, Index point, Rows vectors, bool of_x,
                                bool of_h) const {
  const Index lanes = t_.lanes;
  Index first = t_.columns;
  Index end = 0;
  for (const Stretch& stretch : shared_.stretches) {
    if (!(of_x && stretch.reads_x) && !(of_h && stretch.reads_h)) continue;
    first = std::min(first, stretch.first * lanes);
    end = std::min((stretch.first + stretch.vectors) * lanes, t_.columns);
  }
  const Index panel = t_.columns * lanes;
  const float* u = shared_.transposed.data + point * t_.transposed_stride + vectors.first * panel;
  Gemm job{Form::kByRows, tiles, vectors.end - vectors.first, end - first};
  job.a = {m_.at(point, 0) + first, m_.row, 1};
  job.b = {u + first * lanes, lanes, panel};
  job.c = {v_.at(point, 0) + vectors.first * lanes, v_.row, lanes};
  return job;
}

// dV = dM U', over V
void BlockRunner::input_gradients(const Step& step, Index tiles, Index point) const {
  if (!step.wants_dh && !step.wants_dx) return;
  const Index first_x = t_.first_x / t_.lanes;  // the vector that holds it
  const Rows wanted{step.wants_dh ? 0 : first_x,
                    step.wants_dx ? t_.depth_vectors : ceil_div(t_.first_x, t_.lanes)};
  const bool in_two =
      step.wants_dh && step.wants_dx && shared_.stretches.size() > 1 && t_.first_x % t_.lanes == 0;
  Gemm job = in_two ? input_product(tiles, point, {0, first_x}, false, true)
                    : input_product(tiles, point, wanted, step.wants_dx, step.wants_dh);
  job.ahead[0] = ahead(m_.buffer, m_.stride, point + 1);
  if (in_two) {
    t_.kernels.gemm(job);
    job = input_product(tiles, point, {first_x, wanted.end}, true, false);
  }
  job.ahead[1] = ahead(dfilters, t_.filter_stride, point + 1);
  t_.kernels.gemm(job);
}

void BlockRunner::forward(const Step& step, TileRange tiles, const ForwardImages& images) const {
  for_each_block(tiles, [&](TileRange block) {
    expand_inputs(step, block, images.x, images.h);
    for_each(threads_, t_.points, [&](Index point) { products(step, block.count, point); });
    for_each_gate_block(step, block, images.next_h, images.c, images.h,
                        [&](const TileGates& gates, const Patch& m, const Patch& z, Index vectors) {
                          t_.apply(&AxisTransforms::reduce_output, m, z, vectors);
                          gates_.tile_forward(t_.shape.cell, gates);
                        });
  });
}

void BlockRunner::backward(const Step& step, TileRange tiles, const BackwardImages& images) const {
  const bool learns = dfilters.data != nullptr;
  const Index height = t_.rows.transforms->tile;
  const Index width = t_.cols.transforms->tile;
  for_each_block(tiles, [&](TileRange block) {
    if (learns) expand_inputs(step, block, images.x, images.h);
    for_each_gate_block(step, block, images.dh, images.dc, images.unmasked_h,
                        [&](const TileGates& gates, const Patch& m, const Patch& z, Index vectors) {
                          if (gates.rows < height || gates.cols < width) {
                            std::fill_n(z.data, height * z.row, 0.0F);
                          }
                          gates_.tile_backward(t_.shape.cell, gates);
                          t_.apply(&AxisTransforms::expand_output, z, m, vectors);
                        });
    for_each(threads_, t_.points, [&](Index point) {
      if (learns) add_parameter_gradients(step, block.count, point);
      input_gradients(step, block.count, point);
    });
    if (step.wants_dh) reduce_inputs(block, 0, images.next_dh);
    if (step.wants_dx) reduce_inputs(block, t_.first_x, images.dx);
  });
}

}  // namespace torchmem::convlstm::cpu::winograd
