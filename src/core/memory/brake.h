// Holds collections to a share of the time, by letting more garbage stand. Arithmetic only.
#pragma once

#include <algorithm>
#include <utility>

namespace torchmem::memory {

// What has been measured is forgotten after this long, so that a loop may change.
inline constexpr double kRememberedSeconds = 60;

class Brake {
 public:
  explicit Brake(double now) : since_(now) {}

  void set_share(double share) {
    if (std::exchange(share_, share) != share) factor_ = 1;
  }
  // The factor on the garbage that may stand. It is 1 until collections have overspent.
  double factor() const { return factor_; }

  void spend(double seconds, double now) {
    // The share of this much time may be spent in advance, so that one slow collection is no trend.
    constexpr double kAdvanceSeconds = 10;
    spent_ += seconds;
    const double earned = share_ * (now - since_);
    if (spent_ > earned + share_ * kAdvanceSeconds) {
      factor_ *= spent_ / earned;  // infinite for a share of 0
    } else if (now - since_ < kRememberedSeconds) {
      return;
    } else if (spent_ < earned / 2) {
      factor_ = std::max(factor_ / 2, 1.0);
    }
    spent_ = 0;
    since_ = now;
  }
  void forgive() { spent_ = 0; }

 private:
  double share_ = 0;
  double factor_ = 1;
  double spent_ = 0;
  double since_;
};

}  // namespace torchmem::memory
