#include "core/convlstm/sizes.h"

#include "core/error.h"

namespace torchmem::convlstm {
namespace {

using kernels::kGates;

constexpr Index kMostDilation = 1024;

bool has_empty(const Sizes& sizes) {
  return std::any_of(sizes.begin(), sizes.end(), [](Index size) { return size < 1; });
}

}  // namespace

std::string sizes_text(const Sizes& sizes) {
  std::string text;
  for (const Index size : sizes) text += concatenate(text.empty() ? "" : ", ", size);
  return "(" + text + ")";
}

void check_layer_sizes(std::size_t layer, const Sizes& weight, std::size_t rank,
                       const Sizes& dilation, const std::vector<bool>& circular) {
  if (rank < 3 || rank > 5 || weight.size() != rank || has_empty(weight) ||
      weight[0] % kGates != 0 || weight[1] < weight[0] / kGates) {
    throw InputError("Layer ", layer + 1,
                     "'s weight must have shape (4 * hidden, input + hidden, kernel...), not ",
                     weight.empty() ? "none" : sizes_text(weight), ".");
  }
  const std::size_t axes = rank - 2;
  const auto is_valid = [](Index step) { return step >= 1 && step <= kMostDilation; };
  if ((!dilation.empty() && dilation.size() != axes) ||
      !std::all_of(dilation.begin(), dilation.end(), is_valid)) {
    throw InputError("Layer ", layer + 1, "'s dilation must be ", axes, " numbers from 1 to ",
                     kMostDilation, ", not ", sizes_text(dilation), ".");
  }
  if (!circular.empty() && circular.size() != axes) {
    throw InputError("`circular` must have ", axes, " values, not ", circular.size(), ".");
  }
}

void check_input_sizes(const Sizes& x, bool has_time, const Sizes& weight) {
  constexpr const char* kGrids[] = {"width", "height, width", "depth, height, width"};
  const std::string layout = std::string("(batch, ") + (has_time ? "time, " : "") + "channel, " +
                             kGrids[weight.size() - 3] + ")";
  const std::size_t rank = weight.size() + (has_time ? 1 : 0);
  if (x.size() != rank) {
    throw InputError("`x` must have ", rank, " dimensions, ", layout, ", not ", x.size(),
                     ": its shape is ", sizes_text(x), ".");
  }
  if (has_empty(x)) {
    throw InputError("`x` must have no empty dimension, but ", layout, " is ", sizes_text(x), ".");
  }
  const Index channels = x[has_time ? 2 : 1];
  const Index expected = weight[1] - weight[0] / kGates;
  if (channels != expected) {
    throw InputError("`x` must have ", expected, expected == 1 ? " channel" : " channels", ", not ",
                     channels, ": ", layout, " is ", sizes_text(x), ".");
  }
}

void check_input_lengths(const Sizes& lengths, const Sizes& x) {
  if (!lengths.empty() && static_cast<Index>(lengths.size()) != x[0]) {
    throw InputError("`lengths` must have one value for each of the ", x[0], " samples, not ",
                     lengths.size(), ".");
  }
  for (const Index length : lengths) {
    if (length < 1 || length > x[1]) {
      throw InputError("`lengths` must lie between 1 and the ", x[1], " steps of `x`, not ", length,
                       ".");
    }
  }
}

LayerShape layer_shape(const Sizes& weight, const Sizes& dilation,
                       const std::vector<bool>& circular, const Sizes& x) {
  const Index hidden = weight[0] / kGates;
  LayerShape shape{x[0], x[1], weight[1] - hidden, hidden, {}};
  for (std::size_t i = 0; i + 2 < weight.size(); ++i) {
    shape.axes.push_back({x[3 + i], weight[2 + i], dilation.empty() ? 1 : dilation[i],
                          !circular.empty() && circular[i]});
  }
  return shape;
}

}  // namespace torchmem::convlstm
