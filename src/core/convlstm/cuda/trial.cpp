#include "core/convlstm/cuda/trial.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <random>

namespace torchmem::convlstm::cuda {
namespace {

using kernels::kGates;

// The values come from few samples and steps, and an odd number of frames where there is room.
constexpr Index kComparedSamples = 3;
constexpr Index kComparedSteps = 3;
constexpr Index kTimedSteps = 4;
constexpr int kTimedRuns = 2;  // after one to warm up

// A trial takes no more than this, or than one sample needs, and leaves as much again free.
constexpr Index kMostBytes = Index{256} << 20;
constexpr Index kHeadroomShare = 2;

// The floats that the hungrier path holds for each of x's, of h's and of the weight's.
constexpr Index kInputCopies = 4;
constexpr Index kStateCopies = 16;
constexpr Index kWeightCopies = 6;

}  // namespace

Trial::Trial(const Request& request, Arena& arena) : request_(request), arena_(arena) {
  const LayerShape& shape = request.shape;
  const Index width = size_of(Type::kFloat32);
  const Index fixed = kWeightCopies * shape.weight_size() * width;
  const Index each = kTimedSteps * (kInputCopies * shape.inputs + kStateCopies * shape.hidden) *
                     shape.pixels() * width;
  const Index wanted = fixed + each * std::clamp<Index>(kMostBytes / each, 1, shape.batch);
  samples_ = (arena.headroom(kHeadroomShare * wanted) / kHeadroomShare - fixed) / each;
}

LayerShape Trial::load(Index samples, Index steps) {
  LayerShape shape = request_.shape;
  shape.batch = std::min(samples, samples_);
  shape.steps = steps;
  shape.lengths.clear();

  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): a trial should repeat
  const auto draw = [&](bool present, const Sizes& sizes, float bound) -> Sample::Array {
    if (!present) return {};
    std::vector<float> values(
        std::accumulate(sizes.begin(), sizes.end(), Index{1}, std::multiplies<>()));
    for (float& value : values) value = bound * (static_cast<float>(random()) / 0x1p30F - 1);
    return {sizes, std::move(values)};
  };
  const Index width = shape.inputs + shape.hidden;
  const Sizes state = shape.with_grid({shape.batch, shape.hidden});
  // Such weights keep the gates on their steep parts, where a fault shows.
  const float spread = 2 / std::sqrt(static_cast<float>(width * shape.taps()));
  const bool trains = request_.trains;
  arena_.load({shape, draw(true, shape.with_grid({shape.batch, steps, shape.inputs}), 1),
               draw(true, state, 1), draw(true, state, 1),
               draw(true, shape.with_kernel({kGates * shape.hidden, width}), spread),
               draw(true, {kGates * shape.hidden}, 1),
               draw(request_.peephole, {kernels::kPeepholes, shape.hidden}, 1),
               draw(trains, shape.with_grid({shape.batch, steps, shape.hidden}), 1),
               draw(trains, state, 1), draw(trains, state, 1)});
  return shape;
}

double Trial::difference(const std::shared_ptr<const Program>& program) {
  const LayerShape shape = load(kComparedSamples, kComparedSteps);
  const Arena::Results expected = arena_.results(nullptr);
  const Arena::Results actual = arena_.results(make_fused(shape, program));
  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    double gap = 0;
    double largest = 0;
    for (std::size_t j = 0; j < expected[i].size(); ++j) {
      const double error = std::abs(actual.at(i).at(j) - expected[i][j]);
      if (std::isnan(error)) return std::numeric_limits<double>::infinity();
      gap = std::max(gap, error);
      largest = std::max<double>(largest, std::abs(expected[i][j]));
    }
    if (gap > 0) worst = std::max(worst, gap / largest);
  }
  return worst;
}

// Both paths round, and cuDNN's float32 may come from Winograd's algorithm or from an FFT.
double Trial::tolerance(const Card& card) const {
  if (request_.type == Type::kBFloat16) return 1e-1;
  if (request_.type == Type::kFloat16) return 2e-2;
  return request_.allows_tf32 && card.capability >= 80 ? 1e-2 : 1e-3;
}

Trial::Times Trial::seconds(const std::shared_ptr<const Program>& program, Device& device) {
  const LayerShape shape = load(samples_, kTimedSteps);
  const auto best = [&](const std::shared_ptr<const Backend>& backend) {
    arena_.run(backend);
    double least = std::numeric_limits<double>::infinity();
    for (int i = 0; i < kTimedRuns; ++i) {
      least = std::min(least, device.seconds([&] { arena_.run(backend); }));
    }
    return least;
  };
  return {best(make_fused(shape, program)), best(nullptr)};
}

}  // namespace torchmem::convlstm::cuda
