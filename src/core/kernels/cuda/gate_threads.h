// What one GPU thread does for the gates, between a library's convolutions.
//
// Frames are channels-last, with a row for each pixel of each sample. `Scalar` is the dtype of the
// convolutions; `State` that of the cell, and of all arithmetic. A thread takes kWidth neighbouring
// hidden units at a time, with one vector load for each operand.
#pragma once

#include "core/kernels/cuda/specs.h"

namespace torchmem::kernels::gpu {

// Enough blocks to fill any card. Past that, each thread strides over the grid.
TORCHMEM_DEVICE constexpr Offset gate_blocks(Offset items) {
  constexpr Offset kMostBlocks = 4096;
  const Offset blocks = (items + kPlainThreads - 1) / kPlainThreads;
  return blocks < kMostBlocks ? blocks : kMostBlocks;
}

// The widest load is 16 bytes.
template <class State>
inline constexpr int kVectorWidth = 16 / sizeof(State);

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Packet {
  T lane[kWidth];
};

// kWidth values of the state dtype.
template <class State, int kWidth>
struct Lanes : Packet<State, kWidth> {
  // Adds nothing for a null `base`.
  template <class T>
  TORCHMEM_DEVICE Lanes& add(const T* base, Offset offset) {
    if (base == nullptr) return *this;
    const auto packet = *reinterpret_cast<const Packet<T, kWidth>*>(base + offset);
    for (int i = 0; i < kWidth; ++i) this->lane[i] += static_cast<State>(packet.lane[i]);
    return *this;
  }

  template <class T>
  TORCHMEM_DEVICE void store(T* base, Offset offset) const {
    Packet<T, kWidth> packet;
    for (int i = 0; i < kWidth; ++i) packet.lane[i] = static_cast<T>(this->lane[i]);
    *reinterpret_cast<Packet<T, kWidth>*>(base + offset) = packet;
  }
};

struct GateLayout {
  Offset samples, pixels, hidden;
  Offset tape_stride;  // from one sample to the next

  // Where an item's first hidden unit lies in each kind of frame.
  struct Offsets {
    Offset unit, state, gates, tape;
  };

  TORCHMEM_DEVICE Offset items(int width) const { return samples * pixels * hidden / width; }

  TORCHMEM_DEVICE Offsets locate(Offset item, int width) const {
    const Offset state = item * width;
    const Offset row = state / hidden;
    const Offset unit = state - row * hidden;
    const Offset sample = row / pixels;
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

  TORCHMEM_DEVICE void operator()(Offset thread, Offset threads) const {
    using Math = ScalarMath<State>;
    const Offset hidden = layout.hidden;
    for (Offset item = thread; item < layout.items(kWidth); item += threads) {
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

      TORCHMEM_DEVICE_UNROLL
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

  TORCHMEM_DEVICE void operator()(Offset thread, Offset threads) const {
    using Math = ScalarMath<State>;
    const Offset hidden = layout.hidden;
    for (Offset item = thread; item < layout.items(kWidth); item += threads) {
      const GateLayout::Offsets at = layout.locate(item, kWidth);
      Lanes<State, kWidth> a[kTapeValues] = {}, p[kPeepholes] = {}, dout = {}, dcell = {};
      for (int g = 0; g < kTapeValues; ++g) a[g].add(tape, at.tape + g * hidden);
      for (int g = 0; g < kPeepholes; ++g) p[g].add(peephole, at.unit + g * hidden);
      dout.add(dh, at.state).add(dy, at.state);
      dcell.add(dc, at.state);

      TORCHMEM_DEVICE_UNROLL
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

template <class Body>
TORCHMEM_DEVICE void run_gates(const Plain& /*spec*/, const Body& body) {
  body(Offset{block_index()} * kPlainThreads + thread_index(),
       Offset{block_count()} * kPlainThreads);
}

}  // namespace torchmem::kernels::gpu
