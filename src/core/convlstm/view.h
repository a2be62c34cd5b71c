// Memory that the host owns, as the core sees it.
#pragma once

#include "core/convlstm/shape.h"

namespace torchmem::convlstm {

enum class Type : std::uint8_t { kFloat16, kBFloat16, kFloat32, kFloat64 };

constexpr Index size_of(Type type) {
  return type == Type::kFloat64 ? 8 : (type == Type::kFloat32 ? 4 : 2);
}

// The type of the cell state, the tape and the parameters' gradients: float32 for the 16-bit types.
constexpr Type state_type(Type type) { return type == Type::kFloat64 ? type : Type::kFloat32; }

// One dense frame of `size` elements for each step of each sample. A state has one step, and a
// parameter is a single frame. The default view is undefined, and stands for an absent array.
//
// The offset is kept apart from the address because some devices, such as MPS, have no addresses
// to add to. Their backends find the array through `handle`.
struct View {
  void* base = nullptr;
  Type type = Type::kFloat32;
  Index samples = 0, steps = 0, size = 0;
  Index sample_stride = 0, step_stride = 0;  // in elements, like the offset
  Index offset = 0;
  void* handle = nullptr;  // the host's own name for the array, if it needs one

  bool defined() const { return samples > 0; }

  // Any part of an undefined view is undefined.
  View slice_samples(Index first, Index count) const {
    return slice(&View::samples, first * sample_stride, count);
  }
  View slice_steps(Index first, Index count) const {
    return slice(&View::steps, first * step_stride, count);
  }
  View step(Index index) const { return slice_steps(index, 1); }

  // Null for an undefined view.
  template <class Element = float>
  Element* frame(Index sample = 0, Index step = 0) const {
    if (!defined()) return nullptr;
    return static_cast<Element*>(base) + offset + sample * sample_stride + step * step_stride;
  }

 private:
  View slice(Index View::* extent, Index start, Index count) const {
    View part = *this;
    if (defined()) {
      part.offset += start;
      part.*extent = count;
    }
    return part;
  }
};

inline View dense_view(void* data, Type type, Index samples, Index steps, Index size) {
  return {data, type, samples, steps, size, steps * size, size};
}

// What an array's leading dimensions are, by their number.
enum class Leading : std::uint8_t { kNone, kSamples, kSamplesAndSteps };

// An array of the host's. Strides count elements.
struct Layout {
  const Index* sizes;
  const Index* strides;
  Index rank;
};

// Whether view_of() can take the array. If not, the host makes a contiguous copy first.
bool has_dense_frames(const Layout& layout, Leading leading);

// Throws InputError unless has_dense_frames().
View view_of(void* data, Type type, const Layout& layout, Leading leading);

}  // namespace torchmem::convlstm
