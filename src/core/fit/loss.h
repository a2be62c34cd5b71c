// The loss of one target, for numbers and for tensors.
#pragma once

#include <cmath>

#include "core/convlstm/options.h"

namespace torchmem::fit {

enum class Loss : std::uint8_t { kMse, kMae, kCrossEntropy, kCategorical, kPinball };

inline Loss loss_named(const std::string& name) {
  return convlstm::choice_named<Loss>(name, {{"mse", Loss::kMse},
                                             {"mae", Loss::kMae},
                                             {"cross_entropy", Loss::kCrossEntropy},
                                             {"categorical", Loss::kCategorical},
                                             {"pinball", Loss::kPinball}});
}

struct NumberMath {
  static double abs(double x) { return std::abs(x); }
  static double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-abs(x))); }
};

// Under cross-entropy `output` is a logit, and under the categorical loss the logarithm of one
// class's probability. Under the pinball loss it is the quantile of `level`.
template <class Math, class Value>
Value point_loss(Loss loss, const Value& output, const Value& target, const Value& level) {
  if (loss == Loss::kCrossEntropy) return Math::softplus(output) - output * target;
  if (loss == Loss::kCategorical) return output * target * -1.0;
  const Value error = target - output;
  if (loss == Loss::kMse) return error * error;
  if (loss == Loss::kMae) return Math::abs(error);
  return Math::abs(error) * 0.5 + error * (level + -0.5);
}

}  // namespace torchmem::fit
