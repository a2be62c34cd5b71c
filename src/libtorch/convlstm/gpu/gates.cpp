#include "libtorch/convlstm/gpu/gates.h"

#include "core/convlstm/cuda/gates.h"
#include "libtorch/convlstm/generic/threaded_gates.h"
#include "libtorch/convlstm/views.h"

namespace torchmem::convlstm::gpu {
namespace {

const cuda::GateProgram* program_for(const at::Tensor& like) {
  return cuda::find_gates(like.get_device(), type_of(like.scalar_type()));
}

struct Launcher {
  template <template <class, class, int> class Thread, class Scalar, class State, int kWidth>
  static void launch(const Thread<Scalar, State, kWidth>& body, Index blocks,
                     const at::Tensor& frames) {
    constexpr bool kBackward = std::is_same_v<Thread<Scalar, State, kWidth>,
                                              kernels::gpu::BackwardThread<Scalar, State, kWidth>>;
    program_for(frames)->kernels[kBackward][(kWidth > 1)].launch(blocks, body);
  }
};

}  // namespace

generic::GateKernels gates_for(const at::Tensor& like) {
  return program_for(like) != nullptr ? generic::ThreadedGates<Launcher>::table()
                                      : generic::tensor_gates();
}

}  // namespace torchmem::convlstm::gpu
