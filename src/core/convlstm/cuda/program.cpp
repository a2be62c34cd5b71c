#include "core/convlstm/cuda/program.h"

#include "core/convlstm/cuda/costs.h"

namespace torchmem::convlstm::cuda {
namespace {

using torchmem::cuda::numbers_of;

constexpr int kWordBytes = sizeof(gpu::Word);

KernelSource plain(const char* header, const char* function, const char* arguments, int format) {
  return {header, function, "Plain", arguments, {format}, gpu::kPlainThreads, 0};
}

KernelSource packing(const gpu::Product& p) {
  return {"product.h",   "pack_weight",      "Product", "PackArguments",
          numbers_of(p), gpu::kPlainThreads, 0};
}

KernelSource convolving(const char* function, const char* arguments, const gpu::Product& p) {
  return {"steps.h",
          function,
          "Product",
          arguments,
          numbers_of(p),
          p.threads(),
          p.shared_words() * kWordBytes,
          assured_blocks(p.threads(), registers(p))};
}

KernelSource summing(const char* function, const gpu::Correlation& p, int threads, int words) {
  return {"gradients.h", function, "Correlation",      "GradientArguments",
          numbers_of(p), threads,  words * kWordBytes, assured_blocks(threads, registers(p))};
}

}  // namespace

KernelSource source_of(const Tilings& tilings, Routine routine) {
  const gpu::Correlation& weight = tilings.weight;
  switch (routine) {
    case kCopyValues:
      return plain("copy.h", "copy_frames", "CopyArguments", weight.precision.format);
    case kCopyStates:
      return plain("copy.h", "copy_frames", "CopyArguments", gpu::kFloat32);
    case kPackForward:
      return packing(tilings.forward);
    case kStepForward:
      return convolving("step_forward", "ForwardArguments", tilings.forward);
    case kPackBackward:
      return packing(tilings.backward);
    case kStepBackward:
      return convolving("step_backward", "BackwardArguments", tilings.backward);
    case kPackInput:
      return packing(tilings.input);
    case kInputGradient:
      return convolving("input_gradient", "InputGradientArguments", tilings.input);
    case kWeightGradient:
      return summing("weight_gradient", weight, weight.threads(), weight.shared_words());
    case kPeepholeGradients:
      return summing("peephole_gradients", weight, gpu::kPlainThreads,
                     kernels::kPeepholes * gpu::kPlainThreads);
    default:
      return plain("gradients.h", "add_splits", "TotalArguments", gpu::kFloat32);
  }
}

Program load_program(Device& device, const Tilings& tilings, bool trains) {
  const bool peephole = tilings.backward.has_peepholes != 0;
  const int end = !trains ? kPackBackward : (peephole ? kRoutines : kPeepholeGradients);
  std::vector<KernelSource> sources;
  sources.reserve(end);
  for (int routine = 0; routine < end; ++routine) {
    sources.push_back(source_of(tilings, static_cast<Routine>(routine)));
  }
  return {tilings, &device, device.load(sources)};
}

}  // namespace torchmem::convlstm::cuda
