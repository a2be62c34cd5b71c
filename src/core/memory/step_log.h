// A record of every step, in bounded memory.
#pragma once

#include <array>
#include <vector>

#include "core/memory/phases.h"
#include "core/memory/types.h"

namespace torchmem::memory {

// Why tensors that had to be spilled could not be.
struct SpillStop {
  // Stored reports and log files rely on these numbers.
  enum class Reason : std::uint8_t {
    kNone = 0,
    kCap = 1,
    kDisk = 2,
    kMainMemory = 3,
    kMappings = 4
  };
  Reason reason = Reason::kNone;
  Bytes cap = 0;  // the one that was reached
};

// R/mem-spill.R relies on these numbers.
enum class TensorKind : std::uint8_t { kWeights, kGradients, kOptimizer, kActivations, kOther };

// What spilling has moved.
struct SpillTraffic {
  std::array<Bytes, 5> left{};  // the device, by kind
  Bytes written = 0;            // less, as what has not changed needs no new copy
  Bytes fetched = 0;

  Bytes& of(TensorKind kind) { return left[static_cast<std::size_t>(kind)]; }
  Bytes of(TensorKind kind) const { return left[static_cast<std::size_t>(kind)]; }
  Bytes total() const;
  void add(const SpillTraffic& more);
};

struct StepRecord {
  std::int64_t step = 0;   // counts from 1; in a merged record, the step that reached the peak
  std::int64_t steps = 1;  // how many the record covers
  Bytes peak = 0;
  PhasePeaks phase_peaks;
  Bytes allocated = 0;  // as the step ended, before any collection there
  Bytes left = 0;       // after that collection
  Bytes cached = 0;
  Bytes split = kUnknown;
  Bytes limit = kNoLimit;
  Bytes garbage_freed = 0;
  Bytes refused = 0;          // the size of a request that failed
  Bytes recovered = 0;        // the size of one that failed, after which the step found another way
  Bytes resident = kUnknown;  // the whole process, as the step ended
  Bytes backward = 0;         // requested by backward: it follows the batch, whatever the garbage
  SpillTraffic spilled;
  Bytes outside = 0;     // spilled and not yet back, as the step ended
  SpillStop spill_stop;  // at the refusal, or else at the last attempt to spill
  std::int64_t collections = 0;
  double collection_seconds = 0;
  std::int64_t postponed = 0;  // times that a collection was due, and was put off to save time
  bool exact = false;          // a full collection ended the step, so `left` holds no garbage
  bool managed = false;
  double seconds = 0;

  void set_levels(const Usage& usage) {
    left = usage.allocated;
    cached = usage.reserved - usage.allocated;
    split = usage.split;
    limit = usage.limit;
  }

  // Absorbs the record that follows this one.
  void merge(const StepRecord& later);

  // Calls visit(name, value) for each column. Stored reports and log files rely on these names.
  template <class Visit>
  void for_each_column(const Visit& visit) const {
    visit("step", step);
    visit("steps", steps);
    visit("peak", peak);
    visit("allocated", allocated);
    visit("kept", left);
    visit("cached", cached);
    visit("split", split);
    visit("limit", limit);
    visit("garbage_freed", garbage_freed);
    visit("refused", refused);
    visit("recovered", recovered);
    visit("resident", resident);
    visit("backward", backward);
    visit("spilled", spilled.total());
    visit("collections", collections);
    visit("exact", exact);
    visit("managed", managed);
    visit("seconds", seconds);
    visit("spill_stop", static_cast<std::int64_t>(spill_stop.reason));
    visit("spill_cap", spill_stop.cap);
    visit("forward_peak", phase_peaks[Phase::kForward]);
    visit("backward_peak", phase_peaks[Phase::kBackward]);
    visit("update_peak", phase_peaks[Phase::kUpdate]);
    visit("eval_peak", phase_peaks[Phase::kEvaluation]);
    visit("postponed", postponed);
    visit("collection_seconds", collection_seconds);
    visit("spilled_weights", spilled.of(TensorKind::kWeights));
    visit("spilled_gradients", spilled.of(TensorKind::kGradients));
    visit("spilled_optimizer", spilled.of(TensorKind::kOptimizer));
    visit("spilled_activations", spilled.of(TensorKind::kActivations));
    visit("written", spilled.written);
    visit("fetched", spilled.fetched);
    visit("outside", outside);
  }
};

// When full, it merges neighbours in its older half, so the distant past grows coarser but no
// spike is lost.
class StepLog {
 public:
  explicit StepLog(std::size_t capacity = 8192) : capacity_(capacity) {}

  void append(const StepRecord& record);
  // Adds to the last step what happened since it was appended.
  void extend_last(const StepRecord& rest);
  void clear() { records_.clear(); }
  const std::vector<StepRecord>& records() const { return records_; }

 private:
  const std::size_t capacity_;
  std::vector<StepRecord> records_;
};

}  // namespace torchmem::memory
