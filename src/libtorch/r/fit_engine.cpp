#include "r/fit_engine.h"

#include "libtorch/fit/adapter.h"
#include "libtorch/r/convert.h"

namespace torchmem::r {

const FitEngine& fit_engine() {
  static const TensorFitEngine<at::Tensor, as_tensor, wrap_tensor, as_stack> engine;
  return engine;
}

}  // namespace torchmem::r
