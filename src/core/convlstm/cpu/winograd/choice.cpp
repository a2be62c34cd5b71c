#include "core/convlstm/cpu/winograd/choice.h"

#include "core/convlstm/cpu/worker.h"

namespace torchmem::convlstm::cpu::winograd {
namespace {

using kernels::AxisTransforms;

// A transform suits an axis if it is the identity, or is the shortest that takes the kernel in so
// many pieces.
bool suits(const Cut& cut, const kernels::CpuKernels& kernels) {
  const Index needed = ceil_div(cut.axis.kernel, cut.pieces());
  return std::none_of(std::begin(kernels.axes), std::end(kernels.axes),
                      [&](const AxisTransforms& other) {
                        return other.kernel >= needed && other.kernel < cut.transforms->kernel;
                      });
}

// Long tiles and many pieces make the transformed weights and the blocks larger. That is allowed
// where the layer's output dwarfs them, and where they are only a few megabytes and well under it.
bool stays_small(const Tiling& t) {
  constexpr Index kLongestPlainTile = 5;
  constexpr Index kFewFloats = Index{3} << 18;
  const auto is_plain = [](const Cut& cut) {
    return cut.transforms->points == 1 ||
           (cut.transforms->tile <= kLongestPlainTile &&
            cut.pieces() == ceil_div(cut.axis.kernel, kernels::kMostTaps));
  };
  const Index outputs = t.shape.batch * t.shape.steps * t.shape.state_size();
  return (is_plain(t.rows) && is_plain(t.cols)) ||
         t.points * t.depth * t.columns <=
             std::max(outputs / 20, std::min(outputs / 3, kFewFloats));
}

template <class Visit>
void for_each_sound_tiling(const LayerShape& shape, const kernels::CpuKernels& kernels,
                           Index allowed, const Visit& visit) {
  const Tiling direct(shape, kernels, kernels.axes[0], kernels.axes[0]);
  for (const AxisTransforms& rows : kernels.axes) {
    if (!suits({direct.rows.axis, &rows}, kernels)) continue;
    for (const AxisTransforms& cols : kernels.axes) {
      if (amplification(rows, cols) <= allowed && suits({direct.cols.axis, &cols}, kernels)) {
        visit(Tiling(shape, kernels, rows, cols));
      }
    }
  }
}

}  // namespace

std::vector<Tiling> sound_tilings(const LayerShape& shape, const kernels::CpuKernels& kernels,
                                  Index allowed) {
  std::vector<Tiling> all;
  for_each_sound_tiling(shape, kernels, allowed,
                        [&](const Tiling& tiling) { all.push_back(tiling); });
  return all;
}

Index cost(const Tiling& t) {
  // Each is the time of one vector of work, in multiply-adds.
  constexpr Index kPointTransform = 16;
  constexpr Index kTransformCall = 30;
  constexpr Index kFilterTransform = 40;
  constexpr Index kFilterRead = 12;
  constexpr Index kPaddingCost = 8;  // under a wide dilation, an image is mostly padding
  const LayerShape& shape = t.shape;
  const Index filters = t.points * t.gate_vectors * t.depth;
  const Index transformed = t.gate_vectors + t.pieces * (t.h_vectors + t.x_vectors);
  const Index per_tile = filters + (kPointTransform * t.points + kTransformCall) * transformed;
  const Index padding = (t.image / t.lanes - shape.pixels()) * (t.h_vectors + t.x_vectors);
  return t.tiles * per_tile + kPaddingCost * padding + kGateCost * shape.pixels() * t.h_vectors +
         filters * (kFilterRead + kFilterTransform / shape.steps) / shape.batch;
}

Tiling choose_tiling(const LayerShape& shape, const kernels::CpuKernels& kernels, Index allowed) {
  const AxisTransforms* rows = &kernels.axes[0];
  const AxisTransforms* cols = rows;
  Index least = cost({shape, kernels, *rows, *cols});
  for_each_sound_tiling(shape, kernels, allowed, [&](const Tiling& tiling) {
    if (!stays_small(tiling) || cost(tiling) >= least) return;
    rows = tiling.rows.transforms;
    cols = tiling.cols.transforms;
    least = cost(tiling);
  });
  return {shape, kernels, *rows, *cols};
}

}  // namespace torchmem::convlstm::cpu::winograd
