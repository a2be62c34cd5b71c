// Holds something that is done again and again to a share of the time.
#pragma once

namespace torchmem::memory {

class TimeBudget {
 public:
  explicit TimeBudget(double share) : share_(share) {}
  bool allows(double now) const { return (now - started_) * share_ >= spent_; }
  void spend(double started, double finished) {
    started_ = started;
    spent_ = finished - started;
  }

 private:
  double share_;
  double started_ = 0;
  double spent_ = 0;
};

}  // namespace torchmem::memory
