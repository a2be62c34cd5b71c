#include "core/convlstm/cpu/winograd/accuracy.h"

#include <cmath>
#include <mutex>

#include "core/convlstm/cpu/parallel.h"
#include "core/convlstm/cpu/worker.h"

namespace torchmem::convlstm::cpu::winograd {
namespace {

// The constants here are fitted to the errors of random layers against float64.

// The amplification, times the size of a gate's sum, at which the worst errors come near 1e-4.
constexpr double kErrorBudget = 140;

// How many times larger an error may become in the steps that follow. Hidden weights of a small
// norm damp it, and the longer the sequence, the smaller that norm must be.
double error_growth(double h_norm, Index steps) {
  const double harmless_norm = std::clamp(16 / std::sqrt(static_cast<double>(steps)), 2.0, 3.5);
  return std::pow(std::max(h_norm / harmless_norm, 1.0), 4);
}

double axis_amplification(const kernels::AxisTransforms& transforms) {
  if (transforms.points <= 4) return 1;
  return transforms.points <= 6 ? 2.5 : (transforms.points <= 8 ? 3.3 : 10.5);
}

// NaN counts as infinite.
double larger(double known, double found) {
  return std::isnan(found) ? HUGE_VAL : std::max(known, found);
}

// Frames past a sample's length are never read, so they may hold anything. `ends_only` reads just
// the first and the last of the others.
double largest_magnitude(const LayerShape& shape, const View& view, bool ends_only,
                         const kernels::CpuKernels& kernels, int threads) {
  const auto of_frame = transfers(kernels, view.type).largest_magnitude;
  const Index count = view.samples * view.steps;
  double largest = 0;
  std::mutex in_use;
  for_ranges(threads_for(count * view.size, threads), count, [&](Index begin, Index end) {
    double own = 0;
    for (Index i = begin; i < end; ++i) {
      const Index sample = i / view.steps;
      const Index step = i % view.steps;
      const Index last = shape.length(sample) - 1;
      if (step <= last && (!ends_only || step == 0 || step == last)) {
        own = larger(own, of_frame(frames(view, step).at(sample), view.size));
      }
    }
    const std::lock_guard<std::mutex> lock(in_use);
    largest = std::max(largest, own);
  });
  return largest;
}

// Separate sums let the compiler use vectors.
float sum_of_squares(const float* values, Index count) {
  constexpr Index kSums = 8;
  float sums[kSums] = {};
  Index i = 0;
  for (; i + kSums <= count; i += kSums) {
    for (Index j = 0; j < kSums; ++j) sums[j] += values[i + j] * values[i + j];
  }
  float total = 0;
  for (; i < count; ++i) total += values[i] * values[i];
  for (const float sum : sums) total += sum;
  return total;
}

// The largest Euclidean norm, over the gates' units, of the weights on some channels.
double largest_norm(const LayerShape& shape, const View& weight, Index first, Index channels) {
  const Index row = (shape.inputs + shape.hidden) * shape.taps();
  const float* values = weight.frame() + first * shape.taps();
  double largest = 0;
  for (Index unit = 0; unit < kernels::kColumns * shape.hidden; ++unit) {
    largest = larger(largest, sum_of_squares(values + unit * row, channels * shape.taps()));
  }
  return std::sqrt(largest);
}

}  // namespace

Index amplification(const kernels::AxisTransforms& rows, const kernels::AxisTransforms& cols) {
  return static_cast<Index>(std::lround(axis_amplification(rows) * axis_amplification(cols)));
}

Index allowed_amplification(const LayerShape& shape, const Operands& operands,
                            const kernels::CpuKernels& kernels, int threads) {
  // A transform adds up to some thousands of times its largest input, which must stay finite.
  constexpr double kLargestInput = 1e30;
  const auto size = [&](const View& view, bool ends_only) {
    return view.defined() ? largest_magnitude(shape, view, ends_only, kernels, threads) : 0;
  };
  // A NaN stays in a layer's state, so it shows at the end of either direction.
  const double x =
      operands.x_is_bounded ? std::max(size(operands.x, true), 1.0) : size(operands.x, false);
  const double h = std::max(size(operands.h, false), 1.0);  // every later h may reach 1
  const double x_norm = largest_norm(shape, operands.weight, 0, shape.inputs);
  const double h_norm = largest_norm(shape, operands.weight, shape.inputs, shape.hidden) *
                        std::max(size(operands.mask, false), 1.0);
  const double sum_size = x * x_norm + h * h_norm;
  if (std::max(x, h) > kLargestInput || std::isnan(sum_size) || sum_size > kErrorBudget) return 0;
  // Direct convolution's errors grow alike, so growth rules out no tile that is as accurate.
  const double allowed = kErrorBudget / std::max(sum_size * error_growth(h_norm, shape.steps), 1.0);
  return std::clamp<Index>(static_cast<Index>(allowed), 1, kMostAmplification);
}

}  // namespace torchmem::convlstm::cpu::winograd
