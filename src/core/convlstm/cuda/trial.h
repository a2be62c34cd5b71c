// Tries the fused kernels against the established path, on a sample of a layer's shape.
#pragma once

#include "core/convlstm/cuda/fused.h"
#include "core/convlstm/sizes.h"

namespace torchmem::convlstm::cuda {

// A layer as it is about to run.
struct Request {
  LayerShape shape;
  Type type;
  int device;
  bool allows_tf32, trains, peephole;
};

// Made-up values, as the user's own may be all zeros, or not finite.
struct Sample {
  // An absent one has no sizes.
  struct Array {
    Sizes sizes;
    std::vector<float> values;
  };

  LayerShape shape;
  Array x, h, c, weight, bias, peephole;
  Array dy, dh, dc;  // absent unless the layer trains
};

// What an adapter does for a trial. A null backend stands for its established path.
class Arena {
 public:
  // The outputs y, h and c, and then the gradients of those inputs that are present, if it trains.
  using Results = std::vector<std::vector<float>>;

  virtual ~Arena() = default;
  // The bytes that can still be allocated, up to `wanted`.
  virtual Index headroom(Index wanted) = 0;
  // Puts a sample on the card, in place of the last one.
  virtual void load(const Sample& sample) = 0;
  virtual Results results(const std::shared_ptr<const Backend>& backend) = 0;
  // What is timed. It need not wait for the card.
  virtual void run(const std::shared_ptr<const Backend>& backend) = 0;
};

class Trial {
 public:
  Trial(const Request& request, Arena& arena);

  // False if not even one sample fits. The rest needs that one does.
  bool has_room() const { return samples_ > 0; }

  // The largest error of any result, relative to that result's largest value, and what is allowed.
  double difference(const std::shared_ptr<const Program>& program);
  double tolerance(const Card& card) const;

  struct Times {
    double fused, established;
  };
  Times seconds(const std::shared_ptr<const Program>& program, Device& device);

 private:
  LayerShape load(Index samples, Index steps);

  const Request& request_;
  Arena& arena_;
  Index samples_;
};

}  // namespace torchmem::convlstm::cuda
