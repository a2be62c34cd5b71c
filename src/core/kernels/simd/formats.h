// Reads and writes vectors in each of torch's formats. Writing rounds to the nearest, ties to even.
#pragma once

#include "core/kernels/simd/vec.h"

namespace torchmem::kernels {
namespace {

struct Float32 {
  using Element = float;
  TORCHMEM_INLINE static Vec read(const float* from) { return load(from); }
  TORCHMEM_INLINE static void write(float* to, Vec value) { store(to, value); }
  TORCHMEM_INLINE static float read_one(const float* from) { return *from; }
  TORCHMEM_INLINE static void write_one(float* to, float value) { *to = value; }
};

// `Coding` converts between floats and the low halves of a vector's lanes.
template <class Coding>
struct Narrow {
  using Element = std::uint16_t;
  using Halves [[gnu::vector_size(2 * kLanes)]] = Element;

  TORCHMEM_INLINE static Vec read(const Element* from) {
    Halves halves;
    __builtin_memcpy(&halves, from, sizeof halves);
    return Coding::widen(__builtin_convertvector(halves, Bits));
  }
  TORCHMEM_INLINE static void write(Element* to, Vec value) {
    const Halves halves = __builtin_convertvector(Coding::narrow(value), Halves);
    __builtin_memcpy(to, &halves, sizeof halves);
  }
  TORCHMEM_INLINE static float read_one(const Element* from) {
    return Coding::widen(Bits{} + *from)[0];
  }
  TORCHMEM_INLINE static void write_one(Element* to, float value) {
    *to = static_cast<Element>(Coding::narrow(splat(value))[0]);
  }
};

constexpr std::uint32_t kInfinityBits = 0x7f800000;

TORCHMEM_INLINE Bits magnitude(Vec value) { return Bits(value) & 0x7fffffffU; }

TORCHMEM_INLINE Bits round_off(Bits bits, unsigned count) {
  return (bits + ((1U << (count - 1)) - 1) + (bits >> count & 1U)) >> count;
}

// The upper half of a float.
struct BFloat16Coding {
  TORCHMEM_INLINE static Vec widen(Bits bits) { return Vec(bits << 16U); }
  TORCHMEM_INLINE static Bits narrow(Vec value) {
    return magnitude(value) > kInfinityBits ? Bits{} + 0x7fc0U : round_off(Bits(value), 16);
  }
};

// Five bits of exponent and ten of fraction. A subnormal one is a multiple of 2^-24, as is the last
// bit of the float 0.5, so adding that converts it.
struct Float16Coding {
  static constexpr unsigned kLostBits = 13;
  static constexpr std::uint32_t kRebias = (127U - 15U) << 23U;
  static constexpr std::uint32_t kLeastNormal = 0x0400, kInfinity = 0x7c00, kNan = 0x7e00;

  TORCHMEM_INLINE static Vec widen(Bits bits) {
    const Bits size = bits & 0x7fffU;
    const Bits normal = (size << kLostBits) + kRebias;
    const Bits subnormal = Bits(Vec(Bits(splat(0.5F)) + size) - 0.5F);
    const Bits finite = size < kLeastNormal ? subnormal : normal;
    return Vec((size < kInfinity ? finite : normal + kRebias) | (bits & 0x8000U) << 16U);
  }

  TORCHMEM_INLINE static Bits narrow(Vec value) {
    const Bits size = magnitude(value);
    const Bits normal = round_off(size - kRebias, kLostBits);
    const Bits subnormal = Bits(Vec(size) + 0.5F) - Bits(splat(0.5F));
    const Bits capped = normal < kInfinity ? normal : Bits{} + kInfinity;
    const Bits number = size < (kLeastNormal << kLostBits) + kRebias ? subnormal : capped;
    return (size > kInfinityBits ? Bits{} + kNan : number) | (Bits(value) >> 16U & 0x8000U);
  }
};

using BFloat16 = Narrow<BFloat16Coding>;
using Float16 = Narrow<Float16Coding>;

}  // namespace
}  // namespace torchmem::kernels
