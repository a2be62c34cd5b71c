// Values in each format, and the gates' arithmetic on one of them.
#pragma once

#include "core/kernels/cuda/device.h"

namespace torchmem::kernels::gpu {

TORCHMEM_DEVICE constexpr int bytes_of(int format) { return format == kFloat32 ? 4 : 2; }

TORCHMEM_DEVICE float decode(int format, Word bits) {
  if (format == kFloat16) return from_float16(static_cast<unsigned short>(bits));
  return as_float(format == kBFloat16 ? bits << 16 : bits);
}

TORCHMEM_DEVICE Word encode(int format, float value) {
  if (format == kFloat16) return to_float16(value);
  const Word bits = as_word(value);
  if (format == kFloat32) return bits;
  constexpr Word kNaN = 0x7fc0;
  return value != value ? kNaN : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // ties go to even
}

TORCHMEM_DEVICE Word load_bits(int format, const void* values, int index) {
  return format == kFloat32 ? as_word(static_cast<const float*>(values)[index])
                            : static_cast<const unsigned short*>(values)[index];
}

TORCHMEM_DEVICE float load(int format, const void* values, int index) {
  return decode(format, load_bits(format, values, index));
}

TORCHMEM_DEVICE void store_bits(int format, void* values, int index, Word bits) {
  if (format == kFloat32) {
    static_cast<float*>(values)[index] = as_float(bits);
  } else {
    static_cast<unsigned short*>(values)[index] = static_cast<unsigned short>(bits);
  }
}

TORCHMEM_DEVICE void store(int format, void* values, int index, float value) {
  store_bits(format, values, index, encode(format, value));
}

// One aligned vector load.
template <int kCount>
TORCHMEM_DEVICE Words<kCount> load_words(const Word* first) {
  return *reinterpret_cast<const Words<kCount>*>(first);
}

// The same, for an inner loop's loads from shared memory, which must be free of bank conflicts.
template <int kCount>
TORCHMEM_DEVICE Words<kCount> load_operands(const Word* first) {
  watch_banks(first, kCount);
  return load_words<kCount>(first);
}

TORCHMEM_DEVICE Word load_operand(const Word* word) { return load_operands<1>(word).word[0]; }

// A 16-bit format as a type.
template <int kFormat>
struct Narrow {
  Narrow() = default;
  TORCHMEM_DEVICE explicit Narrow(float value)
      : bits(static_cast<unsigned short>(encode(kFormat, value))) {}
  TORCHMEM_DEVICE explicit operator float() const { return decode(kFormat, bits); }

  unsigned short bits;
};

using Half = Narrow<kFloat16>;
using BFloat16 = Narrow<kBFloat16>;

// For cells/cell.h.
template <class State>
struct ScalarMath {
  using Value = State;
  TORCHMEM_DEVICE static State sigmoid(State x) { return 1 / (1 + exp(-x)); }
  TORCHMEM_DEVICE static State tanh(State x) {
#if defined(__CUDACC_RTC__)
    return ::tanh(x);
#else
    return std::tanh(x);
#endif
  }
  // NaN passes through.
  TORCHMEM_DEVICE static State relu(State x) { return x < 0 ? 0 : x; }
  TORCHMEM_DEVICE static State positive(State x) { return x > 0 ? 1 : 0; }
};

// For a layer of which ten bits are expected.
struct FastMath : ScalarMath<float> {
  TORCHMEM_DEVICE static float sigmoid(float x) { return fast_sigmoid(x); }
  TORCHMEM_DEVICE static float tanh(float x) { return fast_tanh(x); }
};

}  // namespace torchmem::kernels::gpu
