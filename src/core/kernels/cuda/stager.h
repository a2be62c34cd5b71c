// Copies patches from frames to shared memory. It reads along the rows of each plane, and applies
// the padding and the conversion on the way.
#pragma once

#include "core/kernels/cuda/specs.h"

namespace torchmem::kernels::gpu {

// The channels of one frame, followed by those of another. The rest are zeros.
class Channels {
 public:
  Channels() = default;
  TORCHMEM_DEVICE Channels(const Staging& staging, const char* first, int first_count,
                           const char* second, int count)
      : first_(reinterpret_cast<Offset>(first)),
        second_(reinterpret_cast<Offset>(second) -
                Offset{first_count} * staging.window.pixels() * bytes_of(staging.precision.format)),
        first_count_(first_count),
        count_(count) {}

  TORCHMEM_DEVICE int count() const { return count_; }

  // The stored bits of a cell, which may be -1 for a zero.
  TORCHMEM_DEVICE Word read(const Staging& staging, int channel, int cell) const {
    if (channel >= count_ || cell < 0) return 0;
    const int index = channel * staging.window.pixels() + cell;
    const Offset frame = first_count_ == 0 || channel >= first_count_ ? second_ : first_;
    // NOLINTBEGIN(performance-no-int-to-ptr)
    return staging.precision.format == kFloat32
               ? as_word(read_only(reinterpret_cast<const float*>(frame) + index))
               : read_only(reinterpret_cast<const unsigned short*>(frame) + index);
    // NOLINTEND(performance-no-int-to-ptr)
  }

 private:
  // Where channel zero would be in each, so that one index serves both.
  Offset first_ = 0, second_ = 0;
  int first_count_ = 0, count_ = 0;
};

// A copy is fetch() and then commit(). Between them its loads are in flight, and the block can
// compute. Nobody may be reading `shared` from the first on, and readers need a barrier after the
// second.
class Stager {
 public:
  TORCHMEM_DEVICE Stager(const Staging& staging, Fetched& held)
      : s_(staging),
        held_(held),
        place_(thread_index() % staging.across()),
        team_(staging.teams() == 1 && staging.across() == staging.threads
                  ? 0
                  : thread_index() / staging.across()) {}

  // `source(plane, part, cell)` reads each of the values that are packed into a word.
  template <class Source>
  TORCHMEM_DEVICE void fetch(Origin origin, const Source& source, Word* shared) {
    if (!s_.prefetches()) return copy(origin, source, shared);
    const int pack = s_.precision.pack();
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < s_.places_each(); ++i) {
      const int cell = has_place(i) ? cell_of(origin, i) : -1;
      TORCHMEM_DEVICE_UNROLL
      for (int j = 0; j < s_.planes_each(); ++j) {
        TORCHMEM_DEVICE_UNROLL
        for (int part = 0; part < pack; ++part) {
          held_[(i * s_.planes_each() + j) * pack + part] =
              source(plane(j), part, has_plane(j) ? cell : -1);
        }
      }
    }
  }

  TORCHMEM_DEVICE void commit(Word* shared) const {
    if (!s_.prefetches()) return;
    const int pack = s_.precision.pack();
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < s_.places_each(); ++i) {
      TORCHMEM_DEVICE_UNROLL
      for (int j = 0; j < s_.planes_each(); ++j) {
        const int first = (i * s_.planes_each() + j) * pack;
        if (has_place(i) && has_plane(j)) {
          shared[address(i, j)] = s_.precision.operand(held_[first], held_[first + pack - 1]);
        }
      }
    }
  }

 private:
  // For patches that are too large for registers.
  template <class Source>
  TORCHMEM_DEVICE void copy(Origin origin, const Source& source, Word* shared) const {
    TORCHMEM_DEVICE_NO_UNROLL
    for (int i = 0; i < s_.places_each() && has_place(i); ++i) {
      const int cell = cell_of(origin, i);
      for (int j = 0; j < s_.planes_each() && has_plane(j); ++j) {
        const Word first = source(plane(j), 0, cell);
        const Word second = s_.precision.pack() == 2 ? source(plane(j), 1, cell) : 0;
        shared[address(i, j)] = s_.precision.operand(first, second);
      }
    }
  }

  TORCHMEM_DEVICE int place(int i) const { return place_ + i * s_.across(); }
  TORCHMEM_DEVICE int plane(int j) const { return team_ + j * s_.teams(); }
  TORCHMEM_DEVICE bool has_place(int i) const {
    return place(i) < s_.window.places() && team_ < s_.teams();
  }
  TORCHMEM_DEVICE bool has_plane(int j) const {
    return (j + 1) * s_.teams() <= s_.planes || plane(j) < s_.planes;
  }

  TORCHMEM_DEVICE int cell_of(Origin origin, int i) const {
    const Window& w = s_.window;
    const int y = w.y.cell(origin.y, place(i) / w.x.patch());
    const int x = w.x.cell(origin.x, place(i) % w.x.patch());
    return y < 0 || x < 0 ? -1 : y * w.x.size + x;
  }

  TORCHMEM_DEVICE int address(int i, int j) const {
    const Window& w = s_.window;
    return plane(j) * w.plane + place(i) + place(i) / w.x.patch() * (w.pitch - w.x.patch());
  }

  const Staging s_;
  Fetched& held_;
  const int place_, team_;
};

}  // namespace torchmem::kernels::gpu
