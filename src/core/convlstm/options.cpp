#include "core/convlstm/options.h"

namespace torchmem::convlstm {

Options options_named(const std::string& memory, const std::string& convolution,
                      const std::string& isa, const std::string& gpu) {
  return {
      choice_named<Memory>(
          memory,
          {{"auto", Memory::kAuto}, {"store", Memory::kStore}, {"recompute", Memory::kRecompute}}),
      choice_named<Convolution>(convolution, {{"auto", Convolution::kAuto},
                                              {"direct", Convolution::kDirect},
                                              {"winograd", Convolution::kWinograd},
                                              {"planar", Convolution::kPlanar},
                                              {"aten", Convolution::kAten}}),
      isa,
      choice_named<GpuPath>(
          gpu, {{"auto", GpuPath::kAuto}, {"fused", GpuPath::kFused}, {"cudnn", GpuPath::kCudnn}})};
}

Returns returns_named(const std::string& name) {
  return choice_named<Returns>(
      name, {{"all", Returns::kAll}, {"last", Returns::kLast}, {"none", Returns::kNone}});
}

}  // namespace torchmem::convlstm
