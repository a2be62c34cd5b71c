#include "core/convlstm/cuda/request.h"

#include "core/convlstm/cuda/tiling.h"
#include "core/error.h"

namespace torchmem::convlstm::cuda {

std::string describe_layer(const Request& request) {
  constexpr const char* kTypes[] = {"float16", "bfloat16", "float32", "float64"};
  const LayerShape& shape = request.shape;
  const auto each = [&](const auto& field) {
    std::string text;
    for (const Axis& axis : shape.axes) text += concatenate(text.empty() ? "" : "x", axis.*field);
    return text;
  };
  const auto any = [&](const auto& holds) {
    return std::any_of(shape.axes.begin(), shape.axes.end(), holds);
  };
  return concatenate(
      "cuda:", request.device, ", ", kTypes[static_cast<int>(request.type)],
      request.type == Type::kFloat32 && !request.allows_tf32 ? " without TF32" : "", ", ",
      describe(shape.cell), ", ", shape.inputs, " to ", shape.hidden, " channels, grid ",
      each(&Axis::size), ", kernel ", each(&Axis::kernel),
      any([](const Axis& a) { return a.dilation > 1; }) ? ", dilation " + each(&Axis::dilation)
                                                        : "",
      any([](const Axis& a) { return a.circular; }) ? ", circular " + each(&Axis::circular) : "",
      request.peephole ? ", peepholes" : "", ", batch up to ", batch_class(shape.batch),
      request.trains ? ", training" : ", inference");
}

std::string describe_call(const Request& request) {
  const Call& call = request.call;
  const std::pair<bool, const char*> traits[] = {
      {request.shape.steps == 1, ", one step"},
      {!request.shape.lengths.empty(), ", lengths"},
      {!call.bias, ", no bias"},
      {call.state, ", initial state"},
      {request.shape.masks_h, ", recurrent dropout"},
      {request.trains && !call.input_gradient, ", no gradient of x"},
      {request.trains && !call.parameter_gradients, ", frozen"},
      {request.trains && call.memory == Memory::kRecompute, ", recompute"}};
  std::string text;
  for (const auto& [holds, words] : traits) text += holds ? words : "";
  return text;
}

}  // namespace torchmem::convlstm::cuda
