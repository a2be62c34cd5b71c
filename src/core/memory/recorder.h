// One device's books: its peaks, the step under way, and the log. It does no locking.
#pragma once

#include <list>
#include <optional>

#include "core/memory/pool.h"
#include "core/memory/step_log.h"

namespace torchmem::memory {

// What is the same for every device as a step is logged.
struct StepEnd {
  std::int64_t step = 0;
  double seconds = 0;
  bool extends = false;  // the step before
  bool exact = false;    // a full collection has just run
  bool managed = false;
  Bytes resident = kUnknown;
};

class Recorder {
 public:
  explicit Recorder(Pool& pool) : pool_(pool) {}

  // A request is about to be made in this phase.
  void note_phase(Phase phase);
  void note_backward(Bytes size) { open_.backward += size; }
  void note_spill(const SpillTraffic& traffic) { open_.spilled.add(traffic); }
  void note_spill_stop(SpillStop stop);
  void note_outside(Bytes size) { open_.outside = size; }
  void note_collection(Bytes freed, double seconds);
  // A collection was due, and was put off to save time.
  void note_postponed() { ++open_.postponed; }
  // `exact` says that garbage was collected first.
  void note_refusal(Bytes size, bool exact, SpillStop stop);
  // The step has gone on after its refusal.
  void note_recovery();
  bool has_refusal() const { return open_.refused > 0; }

  // Notes the level before any collection at the end of a step, and returns the step's peak.
  Bytes end_step(Bytes allocated);
  void log_step(const StepEnd& end);
  // The log, with the open step last if a request failed in it.
  std::vector<StepRecord> records(const StepEnd& open);
  const std::vector<StepRecord>& closed_records() const { return log_.records(); }
  // The open step, as far as it has come.
  StepRecord so_far(const StepEnd& open);
  void restart();

  // The pool keeps a single peak, and each reader has a watch of its own on it.
  using Watch = std::list<Bytes>::iterator;
  Watch add_watch();
  void remove_watch(Watch watch) { watches_.erase(watch); }
  Bytes read(Watch watch);
  // Reads it, and starts it again.
  Bytes take(Watch watch);

  Bytes peak() { return read(peak_); }
  Bytes reset_peak() { return take(peak_); }
  Bytes close_epoch() { return take(epoch_peak_); }
  // The peaks since the last call.
  PhasePeaks take_phase_peaks();

  // What happens between these two leaves no mark on the step or the epoch.
  struct Suspended {
    StepRecord step;
    Bytes step_peak, epoch_peak;
    PhasePeaks epoch_phases;
  };
  Suspended suspend();
  void resume(const Suspended& was);

  Bytes garbage_freed() const { return garbage_freed_; }
  std::int64_t failures() const { return failures_; }

 private:
  StepRecord open_record(const StepEnd& end);
  void end_phase();

  Pool& pool_;
  std::list<Bytes> watches_;
  const Watch peak_ = add_watch(), epoch_peak_ = add_watch(), step_peak_ = add_watch();
  const Watch phase_peak_ = add_watch();
  std::optional<Phase> phase_;  // the one that `phase_peak_` is watching
  PhasePeaks epoch_phases_;
  StepLog log_;
  StepRecord open_;
  Bytes garbage_freed_ = 0;
  std::int64_t failures_ = 0;
};

}  // namespace torchmem::memory
