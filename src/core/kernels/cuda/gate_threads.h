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
  CellSpec cell;

  // Where an item's first hidden unit lies in each kind of frame.
  struct Offsets {
    Offset unit, state, gates, tape;
  };

  TORCHMEM_DEVICE Offset items(int width) const { return samples * pixels * hidden / width; }

  TORCHMEM_DEVICE Offsets locate(Offset item, int width, int tape_values) const {
    const Offset state = item * width;
    const Offset row = state / hidden;
    const Offset unit = state - row * hidden;
    const Offset sample = row / pixels;
    return {unit, state, row * kColumns * hidden + unit,
            sample * tape_stride + (row - sample * pixels) * tape_values * hidden + unit};
  }
};

// One lane of each of several operands.
template <class State, int kWidth, int kCount>
TORCHMEM_DEVICE void take_lane(State (&values)[kCount], const Lanes<State, kWidth> (&from)[kCount],
                               int lane) {
  TORCHMEM_DEVICE_UNROLL
  for (int i = 0; i < kCount; ++i) values[i] = from[i].lane[lane];
}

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

  template <class Cell>
  TORCHMEM_DEVICE void run(Offset item) const {
    using Math = ScalarMath<State>;
    const Activations<Math> activations{layout.cell};
    const Offset hidden = layout.hidden;
    const GateLayout::Offsets at = layout.locate(item, kWidth, Cell::kTapeValues);
    Lanes<State, kWidth> z[kColumns] = {}, p[kPeepholes] = {}, taped[Cell::kTapeValues] = {};
    Lanes<State, kWidth> state = {}, out = {};
    for (int g = 0; g < kColumns; ++g) {
      z[g].add(zx, at.gates + g * hidden)
          .add(zh, at.gates + g * hidden)
          .add(bias, at.unit + g * hidden);
    }
    for (int g = 0; g < kPeepholes; ++g) p[g].add(peephole, at.unit + g * hidden);
    state.add(c, at.state);

    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      State sums[kColumns], weights[kPeepholes];
      take_lane(sums, z, i);
      take_lane(weights, p, i);
      const CellStep<Math> step = peephole != nullptr
                                      ? Cell::forward(activations, sums, state.lane[i], weights)
                                      : Cell::forward(activations, sums, state.lane[i], nullptr);
      for (int g = 0; g < Cell::kTapeValues; ++g) taped[g].lane[i] = step.tape[g];
      state.lane[i] = step.c;
      out.lane[i] = Cell::output(activations, step.output_gate, step.c);
    }

    state.store(c, at.state);
    out.store(h, at.state);
    if (tape == nullptr) return;
    for (int g = 0; g < Cell::kTapeValues; ++g) taped[g].store(tape, at.tape + g * hidden);
  }
};

template <class Scalar, class State, int kWidth>
struct BackwardThread {
  GateLayout layout;
  const State* tape;
  const State* peephole;   // or null
  const Scalar* h_before;  // or null
  const Scalar* dy;        // or null
  const Scalar* dh;
  State* dc;  // updated
  Scalar* dz;

  template <class Cell>
  TORCHMEM_DEVICE void run(Offset item) const {
    using Math = ScalarMath<State>;
    const Activations<Math> activations{layout.cell};
    const Offset hidden = layout.hidden;
    const GateLayout::Offsets at = layout.locate(item, kWidth, Cell::kTapeValues);
    Lanes<State, kWidth> taped[Cell::kTapeValues] = {}, p[kPeepholes] = {}, dsums[kColumns] = {};
    Lanes<State, kWidth> before = {}, dout = {}, dstate = {};
    for (int g = 0; g < Cell::kTapeValues; ++g) taped[g].add(tape, at.tape + g * hidden);
    for (int g = 0; g < kPeepholes; ++g) p[g].add(peephole, at.unit + g * hidden);
    before.add(h_before, at.state);
    dout.add(dh, at.state).add(dy, at.state);
    dstate.add(dc, at.state);

    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      State entry[Cell::kTapeValues], weights[kPeepholes];
      take_lane(entry, taped, i);
      take_lane(weights, p, i);
      const auto backward = [&](const State* peepholes) {
        return Cell::backward(activations, entry, before.lane[i], peepholes, dout.lane[i],
                              dstate.lane[i]);
      };
      const CellGradient<Math> gradient =
          peephole != nullptr ? backward(weights) : backward(nullptr);
      for (int g = 0; g < kColumns; ++g) dsums[g].lane[i] = gradient.dz[g];
      dstate.lane[i] = gradient.dc;
    }

    dstate.store(dc, at.state);
    for (int g = 0; g < kColumns; ++g) dsums[g].store(dz, at.gates + g * hidden);
  }
};

// One thread's share of the items of either of those.
template <template <class, class, int> class Body, class Scalar, class State, int kWidth>
TORCHMEM_DEVICE void run_thread(const Body<Scalar, State, kWidth>& body, Offset thread,
                                Offset threads) {
  Cells::with(body.layout.cell.kind, [&](auto cell) {
    for (Offset item = thread; item < body.layout.items(kWidth); item += threads) {
      body.template run<decltype(cell)>(item);
    }
  });
}

template <class Body>
TORCHMEM_DEVICE void run_gates(const Plain& /*spec*/, const Body& body) {
  run_thread(body, Offset{block_index()} * kPlainThreads + thread_index(),
             Offset{block_count()} * kPlainThreads);
}

}  // namespace torchmem::kernels::gpu
