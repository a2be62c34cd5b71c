// What the tests of spilling share, on the CPU and on the simulated card.
#pragma once

#include <ATen/ops/randn.h>

#include <filesystem>

#include "libtorch/memory/spill/store.h"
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
    SpillStore::instance().use(
        std::make_shared<SpillFile>(std::filesystem::temp_directory_path().string(), cap));
    manager().set_spiller(&SpillStore::instance());
    pool_.release();
    pool_.set_limit(pool_.usage().reserved + room);
  }
  ~Spilling() {
    using namespace torchmem::memory;
    manager().set_spiller(nullptr);
    SpillStore::instance().use(nullptr);
    manager().set_managing(false);
    manager().connect({});
  }

  Bytes spilled(c10::Device device) const {
    Bytes total = 0;
    for (const auto& step : torchmem::memory::manager().steps(torchmem::memory::pool_of(device)))
      total += step.spilled;
    return total;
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
