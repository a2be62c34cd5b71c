// What one GPU thread does for the gates. A host compiler builds this too, so that the tests can
// run the very same bodies over whole launch grids.
//
// Frames are channels-last, with a row for each pixel of each sample. `Scalar` is the dtype of the
// convolutions; `State` that of the cell, and of all arithmetic. A thread takes kWidth neighbouring
// hidden units at a time, with one vector load for each operand.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/kernels/gate_math.h"

// A loop over lanes that stayed rolled would put them in local memory.
#if defined(__CUDA_ARCH__)
#define TORCHMEM_UNROLL_LANES _Pragma("unroll")
#else
#define TORCHMEM_UNROLL_LANES
#endif

namespace torchmem::kernels {

struct LaunchGrid {
  unsigned blocks, threads;
};

// Enough blocks to fill any card. Past that, each thread strides over the grid.
constexpr LaunchGrid launch_grid(std::int64_t items) {
  constexpr std::int64_t kThreads = 256;
  constexpr std::int64_t kMostBlocks = 4096;
  const std::int64_t blocks = (items + kThreads - 1) / kThreads;
  return {static_cast<unsigned>(blocks < kMostBlocks ? blocks : kMostBlocks), kThreads};
}

// The widest load is 16 bytes.
template <class State>
inline constexpr int kVectorWidth = 16 / sizeof(State);

template <class State>
struct ScalarMath {
  using Value = State;
  TORCHMEM_GATE_FUNCTION static State sigmoid(State x) { return 1 / (1 + std::exp(-x)); }
  TORCHMEM_GATE_FUNCTION static State tanh(State x) { return std::tanh(x); }
};

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Packet {
  T lane[kWidth];
};

// kWidth values of the state dtype.
template <class State, int kWidth>
struct Lanes : Packet<State, kWidth> {
  // Adds nothing for a null `base`.
  template <class T>
  TORCHMEM_GATE_FUNCTION Lanes& add(const T* base, std::int64_t offset) {
    if (base == nullptr) return *this;
    const auto packet = *reinterpret_cast<const Packet<T, kWidth>*>(base + offset);
    for (int i = 0; i < kWidth; ++i) this->lane[i] += static_cast<State>(packet.lane[i]);
    return *this;
  }

  template <class T>
  TORCHMEM_GATE_FUNCTION void store(T* base, std::int64_t offset) const {
    Packet<T, kWidth> packet;
    for (int i = 0; i < kWidth; ++i) packet.lane[i] = static_cast<T>(this->lane[i]);
    *reinterpret_cast<Packet<T, kWidth>*>(base + offset) = packet;
  }
};

struct GateLayout {
  std::int64_t samples, pixels, hidden;
  std::int64_t tape_stride;  // from one sample to the next

  // Where an item's first hidden unit lies in each kind of frame.
  struct Offsets {
    std::int64_t unit, state, gates, tape;
  };

  TORCHMEM_GATE_FUNCTION std::int64_t items(int width) const {
    return samples * pixels * hidden / width;
  }

  TORCHMEM_GATE_FUNCTION Offsets locate(std::int64_t item, int width) const {
    const std::int64_t state = item * width;
    const std::int64_t row = state / hidden;
    const std::int64_t unit = state - row * hidden;
    const std::int64_t sample = row / pixels;
    return {unit, state, row * kGates * hidden + unit,
            sample * tape_stride + (row - sample * pixels) * kTapeValues * hidden + unit};
  }
};

template <class Scalar, class State, int kWidth>
struct ForwardThread {
  GateLayout layout;
  const Scalar* zx;
  const Scalar* zh;       // or null
  const State* bias;      // or null
  const State* peephole;  // or null
  State* c;               // updated
  Scalar* h;
  State* tape;  // or null

  TORCHMEM_GATE_FUNCTION void operator()(std::int64_t thread, std::int64_t threads) const {
    using Math = ScalarMath<State>;
    const std::int64_t hidden = layout.hidden;
    for (std::int64_t item = thread; item < layout.items(kWidth); item += threads) {
      const GateLayout::Offsets at = layout.locate(item, kWidth);
      Lanes<State, kWidth> z[kGates] = {}, p[kPeepholes] = {}, cell = {}, out = {};
      for (int g = 0; g < kGates; ++g) {
        z[g].add(zx, at.gates + g * hidden)
            .add(zh, at.gates + g * hidden)
            .add(bias, at.unit + g * hidden);
      }
      for (int g = 0; g < kPeepholes; ++g) p[g].add(peephole, at.unit + g * hidden);
      cell.add(c, at.state);
      if (tape != nullptr) cell.store(tape, at.tape + kGates * hidden);

      TORCHMEM_UNROLL_LANES
      for (int i = 0; i < kWidth; ++i) {
        const Gates<Math> gates{z[0].lane[i], z[1].lane[i], z[2].lane[i], z[3].lane[i]};
        const Peepholes<Math> weights{p[0].lane[i], p[1].lane[i], p[2].lane[i]};
        const GateOutput<Math> next = peephole != nullptr
                                          ? gate_forward(gates, cell.lane[i], &weights)
                                          : gate_forward<Math>(gates, cell.lane[i], nullptr);
        z[0].lane[i] = next.gates.i;
        z[1].lane[i] = next.gates.f;
        z[2].lane[i] = next.gates.o;
        z[3].lane[i] = next.gates.g;
        cell.lane[i] = next.c;
        out.lane[i] = next.h;
      }

      cell.store(c, at.state);
      out.store(h, at.state);
      if (tape == nullptr) continue;
      for (int g = 0; g < kGates; ++g) z[g].store(tape, at.tape + g * hidden);
    }
  }
};

template <class Scalar, class State, int kWidth>
struct BackwardThread {
  GateLayout layout;
  const State* tape;
  const State* peephole;  // or null
  const Scalar* dy;       // or null
  const Scalar* dh;
  State* dc;  // updated
  Scalar* dz;

  TORCHMEM_GATE_FUNCTION void operator()(std::int64_t thread, std::int64_t threads) const {
    using Math = ScalarMath<State>;
    const std::int64_t hidden = layout.hidden;
    for (std::int64_t item = thread; item < layout.items(kWidth); item += threads) {
      const GateLayout::Offsets at = layout.locate(item, kWidth);
      Lanes<State, kWidth> a[kTapeValues] = {}, p[kPeepholes] = {}, dout = {}, dcell = {};
      for (int g = 0; g < kTapeValues; ++g) a[g].add(tape, at.tape + g * hidden);
      for (int g = 0; g < kPeepholes; ++g) p[g].add(peephole, at.unit + g * hidden);
      dout.add(dh, at.state).add(dy, at.state);
      dcell.add(dc, at.state);

      TORCHMEM_UNROLL_LANES
      for (int i = 0; i < kWidth; ++i) {
        const Gates<Math> gates{a[0].lane[i], a[1].lane[i], a[2].lane[i], a[3].lane[i]};
        const Peepholes<Math> weights{p[0].lane[i], p[1].lane[i], p[2].lane[i]};
        const GateGradient<Math> grad =
            peephole != nullptr
                ? gate_backward(gates, a[4].lane[i], &weights, dout.lane[i], dcell.lane[i])
                : gate_backward<Math>(gates, a[4].lane[i], nullptr, dout.lane[i], dcell.lane[i]);
        a[0].lane[i] = grad.dz.i;
        a[1].lane[i] = grad.dz.f;
        a[2].lane[i] = grad.dz.o;
        a[3].lane[i] = grad.dz.g;
        dcell.lane[i] = grad.dc_prev;
      }

      dcell.store(dc, at.state);
      for (int g = 0; g < kGates; ++g) a[g].store(dz, at.gates + g * hidden);
    }
  }
};

}  // namespace torchmem::kernels
