// The trainer without R, so that the sanitizers see it. It runs on the block cache.
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "libtorch/train/trainer.h"
#include "support.h"

using namespace cases;
using namespace torchmem;

namespace {

constexpr Index kWindow = 3;
constexpr Index kLeads = 2;

// Learns to carry waves on, from overlapping windows of one series.
train::Trainer wave_trainer(Index samples) {
  train::Network network;
  network.stack = make_problem({1, 1, 1, {32, 1}}, at::kFloat).stack;
  network.levels = at::full({1, 1, 1, 1}, 0.5);
  network.carries = true;
  network.feedback = {at::ones({1, 1, 1}), at::zeros({1, 1, 1})};

  const Index steps = samples + kWindow + kLeads - 1;
  const at::Tensor series =
      at::ones({steps * 400}, at::kDouble).cumsum(0).mul(0.7).sin().mul(0.5).view({-1, 1, 20, 20});
  const auto windows = [&](Index first, Index length) {
    return train::Source{
        series.unfold(0, kWindow + kLeads, 1).movedim(-1, 1).narrow(1, first, length),
        at::zeros({1, 1, 1}, at::kDouble), at::ones({1, 1, 1}, at::kDouble)};
  };
  return {network, {windows(0, kWindow), {}}, {windows(kWindow, kLeads), {}}, {}};
}

double train_once(train::Trainer& trainer, Index samples, Index piece) {
  train::Batch batch{std::vector<Index>(samples), piece, {}};
  std::iota(batch.rows.begin(), batch.rows.end(), 0);
  const double loss = trainer.differentiate(batch, static_cast<double>(samples), [] {});
  trainer.update(0.01, 0);
  return loss;
}

}  // namespace

TEST_CASE("the trainer learns a rollout, alike in pieces of any size") {
  const auto losses = [](Index piece) {
    train::Trainer trainer = wave_trainer(5);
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
    train::Trainer trainer = wave_trainer(samples);
    const memory::Bytes before = allocated();
    memory::Manager::PeakWatch watch(memory::manager(), memory::pool_of(at::kCPU));
    CHECK(std::isfinite(train_once(trainer, samples, 4)));
    return watch.take() - before;
  };
  CHECK(peak(24) == peak(8));
}
