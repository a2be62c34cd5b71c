// Copies patches from frames to shared memory. It reads along the rows of each plane, and applies
// the padding and the conversion on the way.
#pragma once

#include "core/kernels/cuda/specs.h"

namespace torchmem::kernels::gpu {

// Where a value is stored. One that does not exist is a zero.
struct Address {
  Offset bytes;
  bool exists;
};

// The channels of one frame, followed by those of another. The rest are zeros.
class Channels {
 public:
  Channels() = default;
  TORCHMEM_DEVICE Channels(const Staging& staging, const char* first, int first_count,
                           const char* second, int count)
      : first_(reinterpret_cast<Offset>(first)),
        second_(reinterpret_cast<Offset>(second) - first_count * staging.plane_bytes()),
        first_count_(first_count),
        count_(count) {}

  TORCHMEM_DEVICE int count() const { return count_; }

  TORCHMEM_DEVICE bool is_in_second(int channel) const {
    return first_count_ == 0 || channel >= first_count_;
  }

  // Where a cell would be if that frame had this channel.
  TORCHMEM_DEVICE Offset locate(const Staging& staging, bool in_second, int channel,
                                int cell) const {
    const int index = channel * staging.window.pixels() + cell;
    return (in_second ? second_ : first_) + Offset{index} * staging.cell_bytes();
  }

 private:
  // Where channel zero would be in each, so that one index serves both.
  Offset first_ = 0, second_ = 0;
  int first_count_ = 0, count_ = 0;
};

// What fills a window's planes: channel `first`, and every `stride`th from there on.
struct Planes {
  Channels channels;
  int first, stride;
};

// A copy is fetch(), finish_copies() and commit(). Between the first two its loads are in flight,
// and the block can compute. Nobody may be reading `shared` from the first on, and readers need a
// barrier after the last.
class Stager {
 public:
  TORCHMEM_DEVICE Stager(const Staging& staging, Fetched& held)
      : s_(staging),
        held_(held),
        place_(thread_index() % staging.across()),
        team_(staging.teams() == 1 && staging.across() == staging.threads
                  ? 0
                  : thread_index() / staging.across()) {}

  // `parts` has a source for each of the values that are packed into a word.
  TORCHMEM_DEVICE void fetch(Origin origin, const Planes (&parts)[2], Word* shared) {
    // Most chunks lie wholly within one frame, and their planes need no check each.
    bool is_whole = s_.prefetches();
    TORCHMEM_DEVICE_UNROLL
    for (int part = 0; part < s_.precision.pack(); ++part) {
      const auto& [channels, first, stride] = parts[part];
      const int last = first + (s_.planes - 1) * stride;
      is_whole &=
          last < channels.count() && channels.is_in_second(first) == channels.is_in_second(last);
    }
    is_whole ? fetch_from<true>(origin, parts, shared) : fetch_from<false>(origin, parts, shared);
  }

  TORCHMEM_DEVICE void commit(Word* shared) const {
    if (!holds() && !s_.rounds_in_place()) return;
    const int pack = s_.precision.pack();
    for_each_place([&](int i) {
      Word* const place = first_word(shared, i);
      for_each_plane([&](int j) {
        Word& word = place[j * plane_step()];
        const int first = (i * s_.planes_each() + j) * pack;
        word = holds() ? operand(held_[first], held_[first + pack - 1]) : operand(word, 0);
      });
    });
  }

 private:
  // Whether values wait in registers.
  TORCHMEM_DEVICE bool holds() const { return s_.precision.copies_words == 0 && s_.prefetches(); }

  // Of the thread's jth plane. That is a constant away from its first, which saves the arithmetic.
  template <bool kIsWhole>
  TORCHMEM_DEVICE Address locate(const Planes& planes, int j, int cell) const {
    const auto& [channels, first, stride] = planes;
    const int own = first + team_ * stride;
    const int distance = j * s_.teams() * stride;
    const bool in_second = channels.is_in_second(kIsWhole ? first : own + distance);
    return {channels.locate(s_, in_second, own, cell) + distance * s_.plane_bytes(),
            cell >= 0 && (kIsWhole || distance < channels.count() - own)};
  }

  template <bool kIsWhole>
  TORCHMEM_DEVICE void fetch_from(Origin origin, const Planes (&parts)[2], Word* shared) {
    const int pack = s_.precision.pack();
    for_each_place([&](int i) {
      const int cell = cell_of(origin, i);
      Word* const place = first_word(shared, i);
      for_each_plane([&](int j) {
        const Address first = locate<kIsWhole>(parts[0], j, cell);
        if (s_.precision.copies_words != 0) {
          return start_copy(place + j * plane_step(), pointer<Word>(first), s_.cell_values,
                            first.exists);
        }
        const Word low = read(first);
        const Word high = pack == 2 ? read(locate<kIsWhole>(parts[1], j, cell)) : low;
        if (holds()) {
          held_[(i * s_.planes_each() + j) * pack] = low;
          held_[(i * s_.planes_each() + j + 1) * pack - 1] = high;
        } else {
          place[j * plane_step()] = operand(low, high);
        }
      });
    });
  }

  template <class Value>
  TORCHMEM_DEVICE static const Value* pointer(Address at) {
    return reinterpret_cast<const Value*>(at.bytes);  // NOLINT(performance-no-int-to-ptr)
  }

  TORCHMEM_DEVICE Word read(Address at) const {
    if (!at.exists) return 0;
    return s_.precision.format == kFloat32 ? as_word(read_only(pointer<float>(at)))
                                           : read_only(pointer<unsigned short>(at));
  }

  TORCHMEM_DEVICE Word operand(Word low, Word high) const {
    return s_.is_rounded && s_.precision.is_tf32() ? low : s_.precision.operand(low, high);
  }

  // These two are unrolled, but for a very large patch.

  template <class Visit>
  TORCHMEM_DEVICE void for_each_place(const Visit& visit) const {
    if (s_.prefetches()) {
      TORCHMEM_DEVICE_UNROLL
      for (int i = 0; i < s_.places_each(); ++i) {
        if (has_place(i)) visit(i);
      }
    } else {
      TORCHMEM_DEVICE_NO_UNROLL
      for (int i = 0; i < s_.places_each() && has_place(i); ++i) visit(i);
    }
  }

  template <class Visit>
  TORCHMEM_DEVICE void for_each_plane(const Visit& visit) const {
    if (s_.prefetches()) {
      TORCHMEM_DEVICE_UNROLL
      for (int j = 0; j < s_.planes_each(); ++j) {
        if (has_plane(j)) visit(j);
      }
    } else {
      for (int j = 0; j < s_.planes_each() && has_plane(j); ++j) visit(j);
    }
  }

  TORCHMEM_DEVICE int place(int i) const { return place_ + i * s_.across(); }
  TORCHMEM_DEVICE bool has_place(int i) const {
    return place(i) < s_.window.places() && team_ < s_.teams();
  }
  TORCHMEM_DEVICE bool has_plane(int j) const {
    return (j + 1) * s_.teams() <= s_.planes || team_ + j * s_.teams() < s_.planes;
  }

  TORCHMEM_DEVICE int cell_of(Origin origin, int i) const {
    const Window& w = s_.window;
    const int y = w.y.cell(origin.y, place(i) / w.x.patch());
    const int x = w.x.cell(origin.x / s_.cell_values, place(i) % w.x.patch());
    return y < 0 || x < 0 ? -1 : y * w.x.size + x;
  }

  // That of the thread's ith place in its first plane, and the words from there to its next plane.
  TORCHMEM_DEVICE Word* first_word(Word* shared, int i) const {
    const Window& w = s_.window;
    return as_base(shared + team_ * w.plane + place(i) * s_.cell_values +
                   place(i) / w.x.patch() * (w.pitch - w.x.patch() * s_.cell_values));
  }
  TORCHMEM_DEVICE int plane_step() const { return s_.teams() * s_.window.plane; }

  const Staging s_;
  Fetched& held_;
  const int place_, team_;
};

}  // namespace torchmem::kernels::gpu
