#include "core/memory/recorder.h"

#include <algorithm>
#include <utility>

namespace torchmem::memory {

void Recorder::note_phase(Phase phase) {
  if (phase_ == phase) return;
  end_phase();
  phase_ = phase;
}

void Recorder::end_phase() {
  const Bytes peak = take(phase_peak_);
  if (!phase_) return;
  open_.phase_peaks.raise(*phase_, peak);
  epoch_phases_.raise(*phase_, peak);
  phase_.reset();
}

PhasePeaks Recorder::take_phase_peaks() {
  end_phase();
  return std::exchange(epoch_phases_, {});
}

void Recorder::note_collection(Bytes freed, double seconds) {
  open_.collection_seconds += seconds;
  garbage_freed_ += freed;
  open_.garbage_freed += freed;
  ++open_.collections;
}

void Recorder::note_spill_stop(SpillStop stop) {
  if (!has_refusal()) open_.spill_stop = stop;
}

void Recorder::note_refusal(Bytes size, bool exact, SpillStop stop) {
  ++failures_;
  open_.refused = size;
  open_.set_levels(pool_.usage());
  open_.allocated = open_.left;
  open_.exact = exact;
  open_.spill_stop = stop;
}

void Recorder::note_recovery() {
  open_.recovered = std::max(open_.recovered, std::exchange(open_.refused, 0));
}

Bytes Recorder::end_step(Bytes allocated) {
  if (!has_refusal()) open_.allocated = allocated;
  return read(step_peak_);
}

// A step in which a request failed keeps the levels of that moment.
StepRecord Recorder::open_record(const StepEnd& end) {
  StepRecord record = open_;
  record.step = end.step;
  record.seconds = end.seconds;
  record.managed = end.managed;
  record.resident = end.resident;
  record.peak = read(step_peak_);
  if (phase_) record.phase_peaks.raise(*phase_, *phase_peak_);
  if (!has_refusal()) {
    record.set_levels(pool_.usage());
    record.exact = end.exact;
  }
  return record;
}

void Recorder::log_step(const StepEnd& end) {
  end_phase();
  end.extends ? log_.extend_last(open_record(end)) : log_.append(open_record(end));
  open_ = {};
  *step_peak_ = 0;
}

std::vector<StepRecord> Recorder::records(const StepEnd& open) {
  std::vector<StepRecord> all = log_.records();
  if (has_refusal()) all.push_back(open_record(open));
  return all;
}

StepRecord Recorder::so_far(const StepEnd& open) {
  StepRecord record = open_record(open);
  record.allocated = record.left;
  return record;
}

void Recorder::restart() {
  resume({});
  log_.clear();
}

Recorder::Watch Recorder::add_watch() {
  if (!watches_.empty()) read(watches_.begin());
  return watches_.insert(watches_.end(), 0);
}

Bytes Recorder::read(Watch watch) {
  const Bytes recent = pool_.take_peak();
  for (Bytes& watched : watches_) watched = std::max(watched, recent);
  return *watch;
}

Bytes Recorder::take(Watch watch) {
  read(watch);
  return std::exchange(*watch, 0);
}

Recorder::Suspended Recorder::suspend() {
  end_phase();
  return {open_, read(step_peak_), read(epoch_peak_), epoch_phases_};
}

void Recorder::resume(const Suspended& was) {
  end_phase();
  epoch_phases_ = was.epoch_phases;
  open_ = was.step;
  *step_peak_ = was.step_peak;
  *epoch_peak_ = was.epoch_peak;
}

}  // namespace torchmem::memory
