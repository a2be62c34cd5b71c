#include "core/convlstm/cuda/trial.h"

#include <cmath>
#include <limits>
#include <tuple>

namespace torchmem::convlstm::cuda {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Values come from an odd number of frames, and from enough steps for two segments.
constexpr Index kComparedSamples = 3;
constexpr Index kComparedSteps = 3;
constexpr Index kComparedSegment = 2;
// Main memory holds their reference. It takes no more than this, or than one sample needs.
constexpr Index kMostComparedBytes = Index{256} << 20;

// Places in Results.
constexpr std::size_t kOutputs = 3;
constexpr std::size_t kWeightGradientResult = 6;
constexpr std::size_t kAllResults = std::tuple_size_v<Results>;

constexpr Index kTimedSteps = 4;
constexpr int kTimedRounds = 3;   // after one to warm up
constexpr int kTuningRounds = 3;  // of which the best counts
// Of the time. Noise should seldom change a tiling, and with it the last bits of the results.
constexpr double kLeastGain = 0.03;

// A trial leaves as much again free.
constexpr Index kHeadroomPerTrial = 2;

// The floats that the hungrier path holds for each of x's, of h's and of the weight's.
constexpr Index kInputCopies = 4;
constexpr Index kStateCopies = 16;
constexpr Index kWeightCopies = 6;

Index frame_bytes(const LayerShape& shape) {
  return (kInputCopies * shape.inputs + kStateCopies * shape.hidden) * shape.pixels() *
         size_of(Type::kFloat32);
}

Plan plan_for(const Request& request, const LayerShape& shape,
              const std::shared_ptr<const Program>& program, Memory memory,
              RoutineTimes* times = nullptr) {
  const auto backend = make_fused(shape, program, times);
  return request.trains ? training_plan(shape, backend, memory, 0) : inference_plan(shape, backend);
}

double relative_error(const Results& actual, const Results& expected) {
  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    double gap = 0;
    double largest = 0;
    for (std::size_t j = 0; j < expected[i].size(); ++j) {
      const double error = std::abs(actual[i].at(j) - expected[i][j]);
      if (std::isnan(error)) return kInfinity;
      gap = std::max(gap, error);
      largest = std::max<double>(largest, std::abs(expected[i][j]));
    }
    if (gap > 0) worst = std::max(worst, gap / largest);
  }
  return worst;
}

}  // namespace

Trial::Trial(const Request& request, Arena& arena)
    : request_(request), arena_(arena), steps_(std::min(request.shape.steps, kTimedSteps)) {
  const LayerShape& shape = request.shape;
  const Index fixed = kWeightCopies * shape.weight_size() * size_of(Type::kFloat32);
  const Index each = (shape.steps > 1 ? kTimedSteps : 1) * frame_bytes(shape);
  const Index wanted = fixed + each * shape.batch;
  samples_ = (arena.headroom(kHeadroomPerTrial * wanted) / kHeadroomPerTrial - fixed) / each;
}

double Trial::difference(const std::shared_ptr<const Program>& program) {
  LayerShape shape = request_.shape;
  shape.steps = shape.steps > 1 ? kComparedSteps : 1;
  shape.batch = std::clamp<Index>(kMostComparedBytes / (shape.steps * frame_bytes(shape)), 1,
                                  std::min(samples_, kComparedSamples));
  if (!shape.lengths.empty()) {
    // Each sample is a step shorter than the one before, and the last never fills the series.
    shape.lengths.resize(shape.batch);
    for (Index i = 0; i < shape.batch; ++i) {
      shape.lengths[i] = std::max<Index>(shape.steps - i - (shape.batch == 1 ? 1 : 0), 1);
    }
  }
  if (shape.cell.is_smooth()) return difference_on(shape, program, kAllResults);
  // Rounding moves values across the corners of ReLU and the hard sigmoids, where gradients jump.
  // So the gradients are compared under the smooth activations, which the same kernels take.
  const double outputs = difference_on(shape, program, kOutputs);
  shape.cell = {shape.cell.kind};
  return request_.trains ? std::max(outputs, difference_on(shape, program, kAllResults)) : outputs;
}

double Trial::difference_on(const LayerShape& shape, const std::shared_ptr<const Program>& program,
                            std::size_t compared) {
  const auto relevant = [&](Results results) {
    if (!results[kWeightGradientResult].empty()) {
      shape.clear_unread(results[kWeightGradientResult].data());
    }
    std::fill(results.begin() + compared, results.end(), std::vector<float>());
    return results;
  };
  const Sample sample = make_sample(request_, shape, Frames::kDistinct);
  const Results expected = relevant(reference_results(request_, sample));
  arena_.load(sample);

  const auto error = [&](const Plan& plan) {
    return relative_error(relevant(arena_.results(plan)), expected);
  };
  const double stored = error(plan_for(request_, shape, program, Memory::kStore));
  if (!request_.trains) return stored;
  // Memory::kAuto may come to recompute at any later call.
  Plan plan = plan_for(request_, shape, program, Memory::kRecompute);
  plan.segment = std::min(shape.steps, kComparedSegment);
  return std::max(stored, error(plan));
}

// The kernels round h, dz and their results to the type, and with TF32 the first two to ten bits.
// These tolerances leave room for that. A wrong tap or halo gives a larger error in every type.
double Trial::tolerance(const Card& card) const {
  if (request_.type == Type::kBFloat16) return 2e-2;
  const bool has_ten_bits =
      request_.type == Type::kFloat16 || (request_.allows_tf32 && card.capability >= 80);
  return has_ten_bits ? 3e-3 : 2e-4;
}

LayerShape Trial::load_timed_sample() {
  LayerShape shape = request_.shape;
  shape.batch = samples_;
  if (!shape.lengths.empty()) shape.lengths.resize(samples_);
  for (Index& length : shape.lengths) length = ceil_div(length * steps_, shape.steps);
  shape.steps = steps_;
  arena_.load(make_sample(request_, shape, Frames::kRepeated));
  return shape;
}

Tilings Trial::fastest(const std::vector<Tilings>& shortlist, Device& device) {
  std::vector<std::shared_ptr<const Program>> programs;
  programs.reserve(shortlist.size());
  for (const Tilings& tilings : shortlist) {
    programs.push_back(std::make_shared<Program>(load_program(device, tilings, request_.trains)));
  }
  const LayerShape shape = load_timed_sample();
  Tilings best = shortlist.front();
  RoutineTimes least;
  least.fill(kInfinity);
  for (int round = 0; round < kTuningRounds; ++round) {
    for (const auto& program : programs) {
      RoutineTimes times{};
      arena_.run_fused(plan_for(request_, shape, program, Memory::kStore, &times));
      times[kWeightGradient] += times[kAddSplits];
      const auto is_faster = [&](Routine routine) {
        const bool gains = times[routine] < (1 - kLeastGain) * least[routine];
        if (gains) least[routine] = times[routine];
        return gains;
      };
      const Tilings& own = program->tilings;
      if (is_faster(kStepForward)) best.forward = own.forward;
      if (is_faster(kStepBackward)) best.backward = own.backward;
      if (is_faster(kInputGradient)) best.input = own.input;
      if (is_faster(kWeightGradient))
        std::tie(best.weight, best.splits) = std::tie(own.weight, own.splits);
    }
  }
  return best;
}

Trial::Times Trial::seconds(const std::shared_ptr<const Program>& program, Device& device) {
  const LayerShape shape = load_timed_sample();
  const bool recomputes = request_.call.memory == Memory::kRecompute;
  const Plan plan =
      plan_for(request_, shape, program, recomputes ? Memory::kRecompute : Memory::kStore);

  // The paths take turns, as an idle card needs a while to raise its clocks.
  Times best{kInfinity, kInfinity, samples_};
  for (int round = 0; round <= kTimedRounds; ++round) {
    const double established = device.seconds([&] { arena_.run_established(plan); });
    const double fused = device.seconds([&] { arena_.run_fused(plan); });
    if (round == 0) continue;
    best.established = std::min(best.established, established);
    best.fused = std::min(best.fused, fused);
  }
  return best;
}

}  // namespace torchmem::convlstm::cuda
