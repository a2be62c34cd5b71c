// What the tests of spilling share, on the CPU and on the simulated card.
#pragma once

#include <ATen/ops/randn.h>

#include <filesystem>

#include "checkpoints.h"
#include "libtorch/memory/spill/pager.h"
#include "paged_model.h"
#include "support.h"

// Manages and spills while it lives, under a limit of `room` over what the device holds now.
class Spilling {
 public:
  using Bytes = torchmem::memory::Bytes;

  Spilling(c10::Device device, Bytes room, Bytes cap = torchmem::memory::kUnknown)
      : pool_(torchmem::memory::pool_of(device)) {
    using namespace torchmem::memory;
    const Collect collect = [this](Collection kind) { fulls += kind == Collection::kFull ? 1 : 0; };
    manager().connect({collect, collect});
    manager().set_managing(true);
    manager().clear_log();
    Pager::instance().start(
        std::make_shared<SpillFile>(std::filesystem::temp_directory_path().string(), cap));
    pool_.release();
    pool_.set_limit(pool_.usage().reserved + room);
  }
  ~Spilling() {
    using namespace torchmem::memory;
    manager().set_managing(false);
    Pager::instance().stop();
    manager().connect({});
  }

  static torchmem::memory::SpillTraffic traffic(c10::Device device) {
    using namespace torchmem::memory;
    Pool& pool = pool_of(device);
    const std::vector<StepRecord> steps = manager().steps(pool);
    SpillTraffic total = manager().step_so_far(pool).spilled;
    for (const StepRecord& step : steps) total.add(step.spilled);
    return total;
  }
  static Bytes spilled(c10::Device device) { return traffic(device).total(); }

  void spill_all() {
    torchmem::memory::Pager::instance().move_out(pool_, torchmem::memory::kNoLimit);
  }

  int fulls = 0;

 private:
  torchmem::memory::Pool& pool_;
};

// Each layer saves two tensors of the weight's size, one of them through two views.
inline at::Tensor deep_loss(const at::Tensor& weight, int layers) {
  at::Tensor x = weight;
  for (int i = 0; i < layers; ++i) {
    const at::Tensor hidden = (x + weight).tanh();
    x = (hidden * hidden.t()).sin();
  }
  return x.sum();
}

inline at::Tensor gradient_of(const at::Tensor& loss, const at::Tensor& leaf, bool retain = false) {
  return torch::autograd::grad({loss}, {leaf}, {}, retain)[0];
}

inline bool is_out(const at::Tensor& tensor) {
  return torchmem::memory::Pager::instance().is_out(tensor.storage());
}

// Trains the model that this seed gives, and returns its weights. With `limit`, which is in units
// of its largest tensor, it spills.
inline at::Tensor trained_weights(c10::Device device, unsigned seed, int limit = 0) {
  using namespace torchmem::memory;
  std::mt19937 random(seed);
  const PagedModel::Shape shape{
      static_cast<int>(3 + random() % 4),
      // A card's allocator takes 2 MiB at a time.
      device.is_cuda() ? 512 : static_cast<int>(192 + 32 * (random() % 3)),
      static_cast<int>(1 + random() % 2), random() % 2 == 0};
  const bool has_checkpoints = random() % 2 == 0;
  std::optional<Spilling> spilling;
  if (limit > 0) spilling.emplace(device, Bytes{limit} * shape.width * shape.width * 4);
  PagedModel model(shape, device, seed);
  if (has_checkpoints) model.wrap = [](const auto& block) { return checkpointed(block); };
  for (int step = 0; step < 3; ++step) model.step(static_cast<int>(16 + random() % 80));
  if (spilling) {
    const SpillTraffic traffic = Spilling::traffic(device);
    CHECK(traffic.fetched > 0);
    if (limit <= shape.layers) CHECK(traffic.of(TensorKind::kWeights) > 0);
  }
  spilling.reset();
  return model.flat_weights();
}
