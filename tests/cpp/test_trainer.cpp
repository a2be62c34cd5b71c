// The trainer without R, so that the sanitizers see it. It runs on the block cache.
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include "core/fit/trainer.h"
#include "libtorch/fit/adapter.h"
#include "support.h"

using namespace cases;
using namespace torchmem;

namespace {

constexpr Index kWindow = 3;
constexpr Index kLeads = 2;
constexpr Index kMostSamples = 24;

// Overlapping windows of one series of waves.
fit::Source wave_windows(Index first, Index length) {
  static std::vector<double> series((kMostSamples + kWindow + kLeads) * 400);
  for (std::size_t i = 0; i < series.size(); ++i)
    series[i] = std::sin(0.7 * static_cast<double>(i)) / 2;
  return {
      {&series[first * 400], {kMostSamples, length, 1, 20, 20}, {400, 400, 400, 20, 1}}, {0}, {1}};
}

// Learns to carry the waves on.
fit::TensorTrainer<at::Tensor> wave_trainer() {
  static double median = 0.5;
  fit::Network<at::Tensor> network{"cpu", make_problem({1, 1, 1, {32, 1}}, at::kFloat).stack};
  network.rollout.carries = true;
  network.rollout.gain = at::ones({1, 1, 1});
  network.rollout.offset = at::zeros({1, 1, 1});
  return {network,
          {wave_windows(0, kWindow), {}},
          {wave_windows(kWindow, kLeads), {}, {&median, {1}, {1}}},
          {}};
}

double train_once(fit::Trainer& trainer, Index samples, Index piece) {
  fit::Batch batch{std::vector<Index>(samples), piece};
  std::iota(batch.rows.begin(), batch.rows.end(), 0);
  const double loss = trainer.differentiate(batch, static_cast<double>(samples), [] {});
  trainer.update(0.01, 0);
  return loss;
}

}  // namespace

TEST_CASE("the trainer learns a rollout, alike in pieces of any size") {
  const auto losses = [](Index piece) {
    auto trainer = wave_trainer();
    std::vector<double> all(12);
    for (double& loss : all) loss = train_once(trainer, 5, piece);
    return all;
  };
  const std::vector<double> whole = losses(5);
  CHECK(whole.back() < whole.front() / 2);
  CHECK(std::abs(losses(2).back() / whole.back() - 1) < 1e-3);
}

TEST_CASE("the trainer's working memory does not grow with the batch") {
  const auto peak = [](Index samples) {
    auto trainer = wave_trainer();
    const memory::Bytes before = allocated();
    memory::Manager::PeakWatch watch(memory::manager(), memory::pool_of(at::kCPU));
    CHECK(std::isfinite(train_once(trainer, samples, 4)));
    return watch.take() - before;
  };
  // Each further piece adds only its loss.
  CHECK(peak(kMostSamples) - peak(8) == (kMostSamples - 8) / 4 * Index{sizeof(float)});
}
