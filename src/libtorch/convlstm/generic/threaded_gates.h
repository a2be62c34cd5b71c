// Binds the GPU threads' bodies to tensors: it picks the dtype and the vector width.
//
// `Launcher::launch(body, blocks, frames)` runs a body, for the dtype and the device of `frames`.
// gpu/gates.cpp does that on a GPU, and the tests do it on the host.
#pragma once

#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>

#include "core/kernels/cuda/gate_threads.h"
#include "libtorch/convlstm/generic/gates.h"

namespace torchmem::convlstm::generic {

template <class Launcher>
class ThreadedGates {
 public:
  static GateKernels table() { return {"cuda", true, forward, backward}; }

 private:
  template <class T>
  static T* data(const at::Tensor& tensor) {
    return tensor.defined() ? tensor.data_ptr<T>() : nullptr;
  }

  // Calls launch(width) with the widest vectors at which every row of every tensor stays aligned.
  template <class State, class Launch>
  static void with_width(std::int64_t hidden, at::TensorList tensors, const Launch& launch) {
    constexpr int kWidth = kernels::gpu::kVectorWidth<State>;
    const bool aligned = std::all_of(tensors.begin(), tensors.end(), [](const at::Tensor& t) {
      return !t.defined() ||
             reinterpret_cast<std::uintptr_t>(t.const_data_ptr()) % (kWidth * t.element_size()) ==
                 0;
    });
    if (aligned && hidden % kWidth == 0) return launch(std::integral_constant<int, kWidth>{});
    launch(std::integral_constant<int, 1>{});
  }

  static kernels::gpu::GateLayout layout_of(const CellSpec& cell, const at::Tensor& c,
                                            const at::Tensor& tape) {
    return {c.size(0), c.size(1), c.size(2), tape.defined() ? tape.stride(0) : 0, cell};
  }

  template <class Scalar, class State = at::opmath_type<Scalar>>
  static void forward_as(const GateForward& s) {
    const kernels::gpu::GateLayout layout = layout_of(s.cell, s.c, s.tape);
    with_width<State>(layout.hidden, {s.zx, s.zh, s.bias, s.peephole, s.c, s.h, s.tape},
                      [&](auto width) {
                        const kernels::gpu::ForwardThread<Scalar, State, width.value> body{
                            layout,
                            data<Scalar>(s.zx),
                            data<Scalar>(s.zh),
                            data<State>(s.bias),
                            data<State>(s.peephole),
                            data<State>(s.c),
                            data<Scalar>(s.h),
                            data<State>(s.tape)};
                        Launcher::launch(body, kernels::gpu::gate_blocks(layout.items(width)), s.h);
                      });
  }

  template <class Scalar, class State = at::opmath_type<Scalar>>
  static void backward_as(const GateBackward& s) {
    const kernels::gpu::GateLayout layout = layout_of(s.cell, s.dc, s.tape);
    with_width<State>(
        layout.hidden, {s.tape, s.peephole, s.h_before, s.dy, s.dh, s.dc, s.dz}, [&](auto width) {
          const kernels::gpu::BackwardThread<Scalar, State, width.value> body{
              layout,
              data<State>(s.tape),
              data<State>(s.peephole),
              data<Scalar>(s.h_before),
              data<Scalar>(s.dy),
              data<Scalar>(s.dh),
              data<State>(s.dc),
              data<Scalar>(s.dz)};
          Launcher::launch(body, kernels::gpu::gate_blocks(layout.items(width)), s.dz);
        });
  }

  static void forward(const GateForward& step) {
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, step.zx.scalar_type(), "convlstm",
                                    [&] { forward_as<scalar_t>(step); });
  }

  static void backward(const GateBackward& step) {
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, step.dz.scalar_type(), "convlstm",
                                    [&] { backward_as<scalar_t>(step); });
  }
};

}  // namespace torchmem::convlstm::generic
