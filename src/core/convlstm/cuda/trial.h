// Tries the fused kernels on a layer: some tilings against each other, their values against float32
// on the CPU, and their time against the established path.
#pragma once

#include "core/convlstm/cuda/fused.h"
#include "core/convlstm/cuda/sample.h"
#include "core/convlstm/plan.h"

namespace torchmem::convlstm::cuda {

// What an adapter does for the trial of one request. A plan has the shape of the loaded sample, and
// the fused backend. Running it includes backward, if the request trains.
class Arena {
 public:
  virtual ~Arena() = default;
  // The bytes that can still be allocated, up to `wanted`.
  virtual Index headroom(Index wanted) = 0;
  // Puts a sample on the card, in place of the last one.
  virtual void load(const Sample& sample) = 0;
  virtual Results results(const Plan& plan) = 0;
  // These two are timed. They need not wait for the card.
  virtual void run_fused(const Plan& plan) = 0;
  virtual void run_established(const Plan& plan) = 0;
};

class Trial {
 public:
  Trial(const Request& request, Arena& arena);

  // False if not even one sample fits. The rest needs that one does.
  bool has_room() const { return samples_ > 0; }

  // For each kernel, the tiling that is fastest on the card.
  Tilings fastest(const std::vector<Tilings>& shortlist, Device& device);

  // The largest error of any result, relative to that result's largest value, and what is allowed.
  double difference(const std::shared_ptr<const Program>& program);
  double tolerance(const Card& card) const;

  struct Times {
    double fused, established;
    Index samples;  // the whole batch, unless that did not fit
  };
  Times seconds(const std::shared_ptr<const Program>& program, Device& device);

 private:
  // Loads a sample to be timed, and returns its shape.
  LayerShape load_timed_sample();
  // Of the first `compared` results.
  double difference_on(const LayerShape& shape, const std::shared_ptr<const Program>& program,
                       std::size_t compared);

  const Request& request_;
  Arena& arena_;
  Index steps_;    // that are timed
  Index samples_;  // that fit with as many steps
};

}  // namespace torchmem::convlstm::cuda
