#include "core/convlstm/options.h"

#include <map>

#include "core/error.h"

namespace torchmem::convlstm {
namespace {

template <class Value>
Value named(const std::string& name, const std::map<std::string, Value>& choices) {
  const auto found = choices.find(name);
  if (found == choices.end()) throw InputError("A ConvLSTM has no such setting as ", name, ".");
  return found->second;
}

}  // namespace

Options options_named(const std::string& memory, const std::string& convolution,
                      const std::string& isa, const std::string& gpu) {
  return {
      named<Memory>(
          memory,
          {{"auto", Memory::kAuto}, {"store", Memory::kStore}, {"recompute", Memory::kRecompute}}),
      named<Convolution>(convolution, {{"auto", Convolution::kAuto},
                                       {"direct", Convolution::kDirect},
                                       {"winograd", Convolution::kWinograd},
                                       {"planar", Convolution::kPlanar},
                                       {"aten", Convolution::kAten}}),
      isa,
      named<GpuPath>(
          gpu, {{"auto", GpuPath::kAuto}, {"fused", GpuPath::kFused}, {"cudnn", GpuPath::kCudnn}})};
}

Returns returns_named(const std::string& name) {
  return named<Returns>(
      name, {{"all", Returns::kAll}, {"last", Returns::kLast}, {"none", Returns::kNone}});
}

}  // namespace torchmem::convlstm
