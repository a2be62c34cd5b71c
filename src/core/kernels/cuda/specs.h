// What the fused kernels are specialised to: a layer's geometry, and how blocks divide it. The host
// chooses a spec, and both sides work out from it where things lie.
//
// A spec holds nothing but ints. On a GPU it is a constant, so all of this folds away, and the
// kernels' loops unroll into registers. The emulator runs the same code on a spec that is a
// variable.
#pragma once

#include "core/kernels/cells/all.h"
#include "core/kernels/cuda/values.h"

namespace torchmem::kernels::gpu {

TORCHMEM_DEVICE constexpr int pieces(int total, int piece) { return (total + piece - 1) / piece; }
TORCHMEM_DEVICE constexpr int padded(int total, int piece) { return pieces(total, piece) * piece; }
TORCHMEM_DEVICE constexpr int lesser(int a, int b) { return a < b ? a : b; }
TORCHMEM_DEVICE constexpr int greater(int a, int b) { return a > b ? a : b; }

// The sizes of warp_multiply().
inline constexpr int kFragmentRows = 16;
inline constexpr int kFragmentWords = 8;

// Tiles are made of strips this many pixels wide: a fragment's columns, or a quarter of a warp.
inline constexpr int kStrip = 8;

// What a thread may keep in registers.
inline constexpr int kMostSums = 100;
inline constexpr int kMostFetched = 40;
inline constexpr int kMostRun = 8;
// The asynchronous copies that are unrolled together.
inline constexpr int kMostCopied = 64;

// The classes that work on these only refer to them. As members they would keep the whole object in
// memory until its loops were unrolled, and those loops' counts are in that object.
using RunningSums = float[kMostSums];
using Fetched = Word[kMostFetched];

struct Precision {
  int format;        // of x, h, the weight and their gradients
  int tensor_cores;  // or else ordinary ones, in float32
  // Ten bits are enough, as the format has 16 or the layer may use TF32. The gates are then
  // approximate, and dz is stored rounded.
  int is_coarse;
  int copies_words;  // from frames to shared memory asynchronously, and not through registers

  // The values in one word of shared memory.
  TORCHMEM_DEVICE int pack() const { return tensor_cores != 0 && format != kFloat32 ? 2 : 1; }
  TORCHMEM_DEVICE bool is_tf32() const { return tensor_cores != 0 && format == kFloat32; }

  // From values as they are stored. `second` counts only where pack() is two.
  TORCHMEM_DEVICE Word operand(Word first, Word second) const {
    if (tensor_cores == 0) return as_word(decode(format, first));
    return format == kFloat32 ? to_tf32(as_float(first)) : first | second << 16;
  }
};

// One axis of a tile of pixels, and of the patch of cells that its taps read.
struct Extent {
  int size, kernel, dilation, before, circular;
  int tile;

  TORCHMEM_DEVICE int tiles() const { return pieces(size, tile); }
  // From one tap to the next. A patch leaves out the cells that a wide dilation steps over.
  TORCHMEM_DEVICE int spacing() const { return lesser(dilation, tile); }
  TORCHMEM_DEVICE int patch() const { return tile + (kernel - 1) * spacing(); }

  // The cell at a place in the patch of the tile that starts at `origin`, or -1 for a zero.
  TORCHMEM_DEVICE int cell(int origin, int place) const {
    const int at =
        origin - before + (dilation <= tile ? place : place / tile * dilation + place % tile);
    if (circular != 0) return (at + padded(before, size)) % size;
    return at >= 0 && at < size ? at : -1;
  }
};

// A tile's first pixel.
struct Origin {
  int y, x;
};

// The patches of several channels in shared memory, one plane after another.
struct Window {
  Extent y, x;
  int pitch, plane;  // in words, padded so that a warp's lanes fall on different banks

  TORCHMEM_DEVICE int pixels() const { return y.size * x.size; }
  TORCHMEM_DEVICE int tile_pixels() const { return y.tile * x.tile; }
  TORCHMEM_DEVICE int tiles() const { return y.tiles() * x.tiles(); }
  TORCHMEM_DEVICE int places() const { return y.patch() * x.patch(); }
  TORCHMEM_DEVICE int taps() const { return y.kernel * x.kernel; }
  TORCHMEM_DEVICE int tap_offset(int tap) const {
    return tap / x.kernel * y.spacing() * pitch + tap % x.kernel * x.spacing();
  }
  TORCHMEM_DEVICE Origin origin(int tile) const {
    return {tile / x.tiles() * y.tile, tile % x.tiles() * x.tile};
  }
};

// How a block's threads share the copying of `planes` planes into a window. Neighbouring threads
// take neighbouring places, and keep them for every plane.
struct Staging {
  Precision precision;
  Window window;
  int planes, threads;
  bool is_rounded;      // in the frames already, so that TF32 needs no more
  int cell_values = 1;  // the neighbours in a row that count as one cell, and are copied together

  TORCHMEM_DEVICE int cell_bytes() const { return cell_values * bytes_of(precision.format); }
  TORCHMEM_DEVICE Offset plane_bytes() const { return Offset{window.pixels()} * cell_bytes(); }
  TORCHMEM_DEVICE int across() const {
    return lesser(threads, padded(window.places(), kWarp / cell_values));
  }
  TORCHMEM_DEVICE int teams() const { return threads / across(); }
  TORCHMEM_DEVICE int places_each() const { return pieces(window.places(), across()); }
  TORCHMEM_DEVICE int planes_each() const { return pieces(planes, teams()); }
  TORCHMEM_DEVICE int values_each() const {
    return places_each() * planes_each() * precision.pack();
  }
  // Whether they are on their way while the block computes.
  TORCHMEM_DEVICE bool prefetches() const {
    return values_each() <= (precision.copies_words != 0 ? kMostCopied : kMostFetched);
  }
  TORCHMEM_DEVICE bool rounds_in_place() const {
    return precision.copies_words != 0 && precision.is_tf32() && !is_rounded;
  }
  TORCHMEM_DEVICE int words() const { return padded(planes * window.plane, 4); }
};

// What a convolution makes, and from what.
inline constexpr int kGatesFromInputs = 0;  // z from x and h
inline constexpr int kStateFromGates = 1;   // dh from dz
inline constexpr int kInputFromGates = 2;   // dx from dz

// A convolution as a product of the weight, with a row for each output channel, and the patches.
//
// A block takes rows() rows for one tile. It goes through the channels in chunks, and through a
// chunk's taps in stages. Its threads form owners, each with the sums of `rows_each` rows on one
// strip: a warp on tensor cores, and else eight lanes. Where a small grid would leave the card
// idle, several slices of owners share each chunk, and their sums are added at the end.
struct Product {
  Precision precision;
  Window window;
  int role, inputs, hidden;
  int rows_each, row_groups;
  int run;            // a strip's height
  int slices, depth;  // and the words of a chunk that each slice takes
  int stage_taps;     // all of them, one row of the kernel, or one
  int cell;           // CellSpec::kind
  int is_smooth;      // or else each launch says which activations it has
  int has_peepholes;

  TORCHMEM_DEVICE int outputs() const {
    if (role == kGatesFromInputs) return kColumns * hidden;
    return role == kStateFromGates ? hidden : inputs;
  }
  TORCHMEM_DEVICE int channels() const {
    return role == kGatesFromInputs ? inputs + hidden : kColumns * hidden;
  }

  TORCHMEM_DEVICE int rows() const { return rows_each * row_groups; }
  TORCHMEM_DEVICE int row_blocks() const { return pieces(outputs(), rows()); }
  TORCHMEM_DEVICE int frame_blocks() const { return row_blocks() * window.tiles(); }
  TORCHMEM_DEVICE int strips_across() const { return window.x.tile / kStrip; }
  TORCHMEM_DEVICE int strips() const { return strips_across() * (window.y.tile / run); }
  TORCHMEM_DEVICE int owner_lanes() const { return precision.tensor_cores != 0 ? kWarp : kStrip; }
  TORCHMEM_DEVICE int thread_sums() const { return rows_each * run * kStrip / owner_lanes(); }
  TORCHMEM_DEVICE int slice_threads() const { return row_groups * strips() * owner_lanes(); }
  TORCHMEM_DEVICE int threads() const { return slices * slice_threads(); }

  TORCHMEM_DEVICE int chunk_words() const { return slices * depth; }
  TORCHMEM_DEVICE int chunks() const {
    return pieces(channels(), chunk_words() * precision.pack());
  }
  TORCHMEM_DEVICE int chunk_stages() const { return window.taps() / stage_taps; }
  TORCHMEM_DEVICE int tap_words() const { return chunk_words() * rows(); }
  TORCHMEM_DEVICE int stage_words() const { return padded(stage_taps * tap_words(), 4); }
  TORCHMEM_DEVICE int block_words() const { return chunks() * chunk_stages() * stage_words(); }
  TORCHMEM_DEVICE Staging staging() const {
    return {precision, window, chunk_words(), threads(), role != kGatesFromInputs};
  }

  // Shared memory holds two stages of the weight and two chunks of patches, and at the end the sums
  // in their place. Their rows are 8 banks apart, so that the four that a warp writes at once
  // differ.
  TORCHMEM_DEVICE int sum_pitch() const { return padded(window.tile_pixels(), 16) + 8; }
  TORCHMEM_DEVICE int shared_words() const {
    return greater(2 * (stage_words() + staging().words()), slices * rows() * sum_pitch());
  }
};

// The weight's gradient, as a product of dz and the patches that sums over pixels.
//
// A block takes rows() rows of dz, channels() channels, and the taps of its window: the
// whole kernel, one row of it, or one tap. A warp has `rows_each`
// of those rows and eight of the channels. Where a word holds two values they come from two frames,
// so that a tap's shift never splits a word.
struct Correlation {
  Precision precision;
  Window window;
  int inputs, hidden;
  int rows_each, row_warps, channel_warps;
  int run;  // the rows of pixels that are unrolled together
  int kernel_width, kernel_taps;
  int cell;  // CellSpec::kind

  TORCHMEM_DEVICE int rows() const { return rows_each * row_warps; }
  TORCHMEM_DEVICE int channels() const { return kStrip * channel_warps; }
  TORCHMEM_DEVICE int threads() const { return row_warps * channel_warps * kWarp; }
  TORCHMEM_DEVICE int row_blocks() const { return pieces(kColumns * hidden, rows()); }
  TORCHMEM_DEVICE int tap_sums() const { return rows_each * kStrip / kWarp; }
  TORCHMEM_DEVICE int thread_sums() const { return window.taps() * tap_sums(); }
  TORCHMEM_DEVICE int channel_blocks() const { return pieces(inputs + hidden, channels()); }
  TORCHMEM_DEVICE int tap_blocks() const { return kernel_taps / window.taps(); }
  TORCHMEM_DEVICE int split_blocks() const {
    return row_blocks() * channel_blocks() * tap_blocks();
  }

  TORCHMEM_DEVICE Staging patches() const {
    return {precision, window, channels(), threads(), false};
  }
  // A warp reads four neighbours in each of eight planes, so planes are 4 banks apart.
  TORCHMEM_DEVICE Staging gates() const {
    const int cell = precision.copies_words != 0 && window.x.size % 4 == 0 ? 4 : 1;
    const Window tile{{window.y.size, 1, 1, 0, 0, window.y.tile},
                      {window.x.size / cell, 1, 1, 0, 0, window.x.tile / cell},
                      window.x.tile,
                      window.tile_pixels() + 4};
    return {precision, tile, rows(), threads(), true, cell};
  }
  TORCHMEM_DEVICE int buffer_words() const { return gates().words() + patches().words(); }
  TORCHMEM_DEVICE int shared_words() const { return 2 * buffer_words(); }
};

// For the kernels that need no tiling. Their blocks have kPlainThreads threads.
struct Plain {
  int format;
};

inline constexpr int kPlainThreads = 256;

}  // namespace torchmem::kernels::gpu
