// Predicts when each tensor will be used next. Arithmetic only.
//
// Loops repeat their operations. So this finds an earlier time that the same few operations ran in
// a row, and follows the history from there for as long as it keeps matching. An operand is
// expected again after as long as the operand in its place was then. That needs no notion of a
// step, and so it also learns accumulation, validation, and tensors that are new in each step.
#pragma once

#include <cstdint>
#include <deque>
#include <unordered_map>
#include <vector>

namespace torchmem::memory {

class UseOrder {
 public:
  // It counts the calls of record().
  using Time = std::int64_t;
  static constexpr Time kNever = -1;

  // What is known of one tensor.
  struct Uses {
    Time last = kNever;
    Time next = kNever;
    Time not_before = 0;  // where `next` is not known
    std::int64_t slot = -1;
  };

  // `operation` is the same whenever the same code runs. Operands that are not followed are null.
  void record(std::uint64_t operation, const std::vector<Uses*>& operands);

  Time now() const { return first_event_ + static_cast<Time>(events_.size()) - 1; }
  bool is_expected(const Uses& uses) const { return uses.next > now(); }
  // The time until its next use. Without a prediction, what has been idle longest comes last.
  Time distance(const Uses& uses) const;

 private:
  struct Event {
    std::uint64_t signature;
    std::int64_t first_slot;
  };

  struct Seen {
    Time first, latest;
  };

  const Event& event(Time time) const { return events_[time - first_event_]; }
  void follow_match();
  void forget_oldest();

  std::deque<Event> events_;
  // For each operand of each event, the time until its tensor was next used, or 0.
  std::deque<std::int32_t> gaps_;
  Time first_event_ = 0;
  std::int64_t first_slot_ = 0;
  std::unordered_map<std::uint64_t, Seen> seen_;  // by the hash of the events that led there
  Time match_ = kNever;                           // the earlier event that stands for this one
  Time may_skip_ = 0;
};

}  // namespace torchmem::memory
