// All that the kernels ask of a GPU. NVRTC compiles this folder at run time, with no toolkit, so it
// includes none of CUDA's headers. For a host compiler these are only declared, and the tests'
// emulator defines them.
#pragma once

#if defined(__CUDACC_RTC__)
#define TORCHMEM_DEVICE __device__ __forceinline__
#define TORCHMEM_DEVICE_UNROLL _Pragma("unroll")
#define TORCHMEM_DEVICE_NO_UNROLL _Pragma("unroll 1")
#else
#include <cmath>
#include <cstring>
#define TORCHMEM_DEVICE inline
#define TORCHMEM_DEVICE_UNROLL
#define TORCHMEM_DEVICE_NO_UNROLL
#endif

namespace torchmem::kernels::gpu {

using Offset = long long;

// One register, or one bank of shared memory: a float32, or two 16-bit values with the first low.
using Word = unsigned;

template <int kCount>
struct alignas(kCount * sizeof(Word)) Words {
  Word word[kCount];
};

inline constexpr int kWarp = 32;

// How values are stored, in the order of convlstm::Type.
inline constexpr int kFloat16 = 0;
inline constexpr int kBFloat16 = 1;
inline constexpr int kFloat32 = 2;

#if defined(__CUDACC_RTC__)

TORCHMEM_DEVICE int thread_index() { return threadIdx.x; }
TORCHMEM_DEVICE int block_index() { return blockIdx.x; }
TORCHMEM_DEVICE int block_count() { return gridDim.x; }
TORCHMEM_DEVICE void barrier() { __syncthreads(); }

TORCHMEM_DEVICE void watch_banks(const Word* /*shared*/, int /*words*/) {}

TORCHMEM_DEVICE Word* shared_memory() {
  extern __shared__ Words<4> dynamic_shared[];
  return dynamic_shared[0].word;
}

TORCHMEM_DEVICE Word* as_base(Word* shared) {
  auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  asm volatile("" : "+r"(address));
  return static_cast<Word*>(__cvta_shared_to_generic(address));
}

template <class Value>
TORCHMEM_DEVICE Value read_only(const Value* global) {
  return __ldg(global);
}

TORCHMEM_DEVICE void start_copy(Word* shared, const Word* global, int words, bool exists) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  const int bytes = exists ? 4 * words : 0;
  if (words == 1) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(global),
                 "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(global),
                 "r"(bytes)
                 : "memory");
  }
#else
  if (words != 4 || !exists) __trap();
  *reinterpret_cast<uint4*>(shared) = __ldg(reinterpret_cast<const uint4*>(global));
#endif
}

TORCHMEM_DEVICE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

#define TORCHMEM_MMA(shape_and_types)                                                            \
  asm volatile("mma.sync.aligned." shape_and_types                                               \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                      \
               : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b.word[0]), \
                 "r"(b.word[1]))

TORCHMEM_DEVICE void warp_multiply(int format, const Words<4>& a, const Words<2>& b, float* sums) {
#if __CUDA_ARCH__ >= 800
  if (format == kFloat32) TORCHMEM_MMA("m16n8k8.row.col.f32.tf32.tf32");
  if (format == kFloat16) TORCHMEM_MMA("m16n8k16.row.col.f32.f16.f16");
  if (format == kBFloat16) TORCHMEM_MMA("m16n8k16.row.col.f32.bf16.bf16");
#elif __CUDA_ARCH__ >= 750
  if (format != kFloat16) __trap();
  TORCHMEM_DEVICE_UNROLL
  for (int half = 0; half < 2; ++half) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.word[2 * half]), "r"(a.word[2 * half + 1]), "r"(b.word[half]));
  }
#else
  __trap();
#endif
}

TORCHMEM_DEVICE float as_float(Word bits) { return __uint_as_float(bits); }
TORCHMEM_DEVICE Word as_word(float value) { return __float_as_uint(value); }

TORCHMEM_DEVICE float from_float16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

TORCHMEM_DEVICE unsigned short to_float16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

TORCHMEM_DEVICE Word to_tf32(float value) {
  Word bits = as_word(value);
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#elif __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return bits;
}

TORCHMEM_DEVICE float fast_sigmoid(float x) {
  float power, sigmoid;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * -1.44269504F));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1 + power));
  return sigmoid;
}

TORCHMEM_DEVICE float fast_tanh(float x) {
#if __CUDA_ARCH__ >= 750
  float value;
  asm("tanh.approx.f32 %0, %1;" : "=f"(value) : "f"(x));
  return value;
#else
  return tanhf(x);
#endif
}

#else

using std::exp;

// Grids and blocks have one dimension.
int thread_index();
int block_index();
int block_count();
void barrier();

// The block's own, aligned to 16 bytes.
Word* shared_memory();

// The same address, with its origin hidden. Constant offsets from it then go into the instructions,
// where the compiler would otherwise keep each in a register.
inline Word* as_base(Word* shared) { return shared; }

// Says that the whole warp is loading from shared memory, this lane these words. A GPU does
// nothing.
void watch_banks(const Word* shared, int words);

// For what nothing writes during the launch.
template <class Value>
Value read_only(const Value* global) {
  return *global;
}

// Copies one word or four, aligned to their size. They may arrive at any time until this thread's
// finish_copies(), and other threads need a barrier after that. Words that do not exist are not
// read, and arrive as zeros. Before sm_80 they must be four, and exist.
void start_copy(Word* shared, const Word* global, int words, bool exists);
void finish_copies();

// The whole warp adds the product of 16 rows x 8 words and 8 words x 8 columns to its sums, on
// tensor cores. With g = lane / 4 and t = lane % 4, a lane holds
//   a      (row g, word t), (g + 8, t), (g, t + 4), (g + 8, t + 4)
//   b      (word t, column g), (t + 4, g)
//   sums   (row g, column 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
// Float16 needs sm_75. Bfloat16 needs sm_80, and so does float32, which is read as TF32.
void warp_multiply(int format, const Words<4>& a, const Words<2>& b, float* sums);

inline float as_float(Word bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

inline Word as_word(float value) {
  Word bits = 0;
  std::memcpy(&bits, &value, sizeof(bits));
  return bits;
}

// These round to the nearest.
float from_float16(unsigned short bits);
unsigned short to_float16(float value);
Word to_tf32(float value);

// On the special function unit. The first is off by a few units in the last place, and the second
// by up to 2^-11 of its value, as TF32 is.
float fast_sigmoid(float x);
float fast_tanh(float x);

#endif

}  // namespace torchmem::kernels::gpu
