#include "core/convlstm/sizes.h"

#include "core/error.h"

namespace torchmem::convlstm {
namespace {

constexpr Index kMostSpacing = 1024;

Index along(const Sizes& spacing, std::size_t axis) { return spacing.empty() ? 1 : spacing[axis]; }

bool has_empty(const Sizes& sizes) {
  return std::any_of(sizes.begin(), sizes.end(), [](Index size) { return size < 1; });
}

}  // namespace

std::string sizes_text(const Sizes& sizes) {
  std::string text;
  for (const Index size : sizes) text += concatenate(text.empty() ? "" : ", ", size);
  return "(" + text + ")";
}

void check_layer_sizes(std::size_t index, const LayerSizes& layer, std::size_t rank,
                       const std::vector<bool>& circular) {
  const Sizes& weight = layer.weight;
  const int gates = traits_of(layer.cell).gates;
  if (rank < 3 || rank > 5 || weight.size() != rank || has_empty(weight) ||
      weight[0] % gates != 0 || layer.inputs() < 0) {
    throw InputError("Layer ", index + 1, "'s weight must have shape (", gates,
                     " * hidden, input + hidden, kernel...), not ",
                     weight.empty() ? "none" : sizes_text(weight), ".");
  }
  const std::size_t axes = rank - 2;
  const auto check_spacing = [&](const char* name, const Sizes& values) {
    const auto is_valid = [](Index step) { return step >= 1 && step <= kMostSpacing; };
    if ((!values.empty() && values.size() != axes) ||
        !std::all_of(values.begin(), values.end(), is_valid)) {
      throw InputError("Layer ", index + 1, "'s ", name, " must be ", axes, " numbers from 1 to ",
                       kMostSpacing, ", not ", sizes_text(values), ".");
    }
  };
  check_spacing("dilation", layer.dilation);
  check_spacing("strides", layer.strides);
  for (std::size_t axis = 0; axis < axes; ++axis) {
    if (along(layer.dilation, axis) > 1 && along(layer.strides, axis) > 1) {
      throw InputError("Layer ", index + 1, " must not have a stride and a dilation on one axis.");
    }
  }
  if (!circular.empty() && circular.size() != axes) {
    throw InputError("`circular` must have ", axes, " values, not ", circular.size(), ".");
  }
}

void check_input_sizes(const Sizes& x, bool has_time, const LayerSizes& first) {
  const Sizes& weight = first.weight;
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
  const Index expected = first.inputs();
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

LayerShape layer_shape(const LayerSizes& layer, const std::vector<bool>& circular, const Sizes& x) {
  LayerShape shape{x[0], x[1], layer.inputs(), layer.hidden(), {}, {}, layer.cell};
  for (std::size_t i = 0; i + 2 < layer.weight.size(); ++i) {
    const Index stride = along(layer.strides, i);
    shape.inputs *= stride;
    shape.axes.push_back({ceil_div(x[3 + i], stride), layer.weight[2 + i], along(layer.dilation, i),
                          !circular.empty() && circular[i]});
  }
  return shape;
}

std::vector<LayerShape> layer_shapes(const std::vector<LayerSizes>& layers,
                                     const std::vector<bool>& circular, Sizes x) {
  std::vector<LayerShape> shapes;
  for (const LayerSizes& layer : layers) {
    const LayerShape& shape = shapes.emplace_back(layer_shape(layer, circular, x));
    for (std::size_t i = 0; i < shape.axes.size(); ++i) {
      if (shape.axes[i].circular && x[3 + i] % along(layer.strides, i) != 0) {
        throw InputError("Layer ", shapes.size(), "'s stride, ", layer.strides[i],
                         ", must divide the axis that wraps around, which has ", x[3 + i],
                         " cells.");
      }
    }
    x = shape.with_grid({shape.batch, shape.steps, shape.hidden});
  }
  return shapes;
}

}  // namespace torchmem::convlstm
