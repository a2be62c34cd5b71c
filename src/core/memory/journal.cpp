#include "core/memory/journal.h"

#include <algorithm>
#include <ctime>
#include <iterator>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/memory/log_file.h"
#include "core/memory/system.h"

namespace torchmem::memory {
namespace {

// A row about the present asks the system for its figures, which is slow. So one is written only
// after this long, or when memory passes its last height by a margin.
constexpr double kStaleSeconds = 1;
constexpr Bytes kLeastMargin = 4 * kMiB;
constexpr Bytes kMarginsPerHeight = 64;

constexpr double kRetrySeconds = 10;

bool passes(Bytes level, Bytes height) {
  return height == kUnknown || level - height > std::max(kLeastMargin, height / kMarginsPerHeight);
}

std::string cell(std::int64_t value) {
  return value == kNoLimit ? "\tInf" : value == kUnknown ? "\tNA" : '\t' + std::to_string(value);
}
std::string cell(bool value) { return value ? "\t1" : "\t0"; }
std::string cell(double value) { return concatenate('\t', value); }

std::string cells(const Pool& pool, const StepRecord& record) {
  std::string text = '\t' + pool.traits.name;
  record.for_each_column([&](const char* /*name*/, auto value) { text += cell(value); });
  return text;
}

std::string step_row(const Pool& pool, const StepRecord& record) {
  return "step" + cells(pool, record) + '\n';
}

std::string column_rows() {
  std::string names = "\tdevice";
  StepRecord{}.for_each_column(
      [&](const char* name, auto /*value*/) { names.append("\t").append(name); });
  return "columns\tstep" + names + "\ncolumns\tnow" + names +
         "\trequested\treserved\tfree\ttotal\tsampled\ttime\n";
}

}  // namespace

Journal::Journal(std::function<StepEnd()> open_step) : open_step_(std::move(open_step)) {}
Journal::~Journal() = default;

// Appends what `lines` returns. A rewrite comes first, so rows may repeat: the later one counts.
template <class Lines>
void Journal::write(const Lines& lines) {
  if (!file_->is_ours()) {
    file_.reset();
    trouble_ = "This process is a fork of the one that writes it";
    return;
  }
  const bool is_failing = retry_at_ > 0;
  if (is_failing && steady_seconds() < retry_at_) return;
  try {
    if (is_failing || file_->growth() > kMostGrowth) rewrite();
    file_->append(lines());
    retry_at_ = 0;
  } catch (const std::exception& error) {
    if (!is_failing) trouble_ = error.what();
    retry_at_ = steady_seconds() + kRetrySeconds;
  }
}

void Journal::open(const std::string& path, std::string heading) {
  close();
  heading_ = std::move(heading) + column_rows();
  retry_at_ = 0;
  try {
    file_ = std::make_unique<LogFile>(path);
    rewrite();
  } catch (const std::exception& error) {
    file_.reset();
    trouble_ = error.what();
  }
}

void Journal::close() {
  if (retry_at_ > 0) retry_at_ = steady_seconds();
  if (file_) write([&] { return present_of_all() + "end\n"; });
  file_.reset();
  step_notes_.clear();
  epoch_notes_.clear();
}

std::string Journal::take_trouble() { return std::exchange(trouble_, {}); }

void Journal::restart() {
  step_notes_.clear();
  epoch_notes_.clear();
  if (!file_) return;
  write([&] {
    rewrite();
    return std::string();
  });
}

void Journal::note_step() {
  if (!file_) return;
  write([&] {
    std::string lines;
    for (const Device& each : devices_) {
      const std::vector<StepRecord>& records = each.recorder->closed_records();
      if (!records.empty()) lines += step_row(*each.pool, records.back());
    }
    return is_stale() ? lines + present_of_all() : lines;
  });
}

void Journal::note_request(const Pool& pool, Bytes size) {
  if (!file_) return;
  size = std::clamp<Bytes>(size, 0, kNoLimit / 2);
  if (is_stale()) return write([&] { return present_of_all(&pool, size); });
  Device& asked = *std::find_if(devices_.begin(), devices_.end(),
                                [&](const Device& each) { return each.pool == &pool; });
  if (asked.has_refusal != asked.recorder->has_refusal() ||
      passes(asked.pool->usage().allocated + size, asked.height)) {
    write([&] { return present(asked, size); });
  }
}

void Journal::note_process() {
  if (file_ && (is_stale() || passes(resident_bytes(), resident_height_))) {
    write([&] { return present_of_all(); });
  }
}

void Journal::note(Topic topic, std::int64_t number, const std::string& lines) {
  if (!file_) return;
  (topic == Topic::kStep ? step_notes_ : epoch_notes_)[number] = lines;
  write([&] { return lines; });
}

bool Journal::is_stale() const { return steady_seconds() - seen_at_ > kStaleSeconds; }

std::string Journal::present(Device& device, Bytes request) {
  Pool& pool = *device.pool;
  const StepRecord record = device.recorder->so_far(open_step_());
  const Usage usage = pool.usage();
  const Capacity capacity = pool.capacity();
  device.has_refusal = device.recorder->has_refusal();
  // A request that was refused set no height.
  device.height = std::max(device.has_refusal ? 0 : device.height, usage.allocated + request);
  resident_height_ = std::max(resident_height_, record.resident);
  return "now" + cells(pool, record) + cell(request) + cell(usage.reserved) + cell(capacity.free) +
         cell(capacity.total) + cell(!pool.traits.exact) + cell(std::int64_t{std::time(nullptr)}) +
         '\n';
}

std::string Journal::present_of_all(const Pool* asked, Bytes request) {
  seen_at_ = steady_seconds();
  std::string lines;
  for (Device& each : devices_) {
    lines += present(each, asked != nullptr && each.pool == asked ? request : 0);
  }
  return lines;
}

// Drops the notes of steps that have been merged away, and then the oldest.
void Journal::trim_notes() {
  std::set<std::int64_t> logged;
  for (const Device& each : devices_) {
    for (const StepRecord& record : each.recorder->closed_records()) logged.insert(record.step);
  }
  for (auto note = step_notes_.begin(); note != step_notes_.end();) {
    note = logged.count(note->first) > 0 ? std::next(note) : step_notes_.erase(note);
  }
  for (Notes* notes : {&step_notes_, &epoch_notes_}) {
    std::size_t size = 0;
    const auto too_old = std::find_if(notes->rbegin(), notes->rend(), [&](const auto& note) {
      size += note.second.size();
      return size > kMostNotes;
    });
    notes->erase(notes->begin(), too_old.base());
  }
}

void Journal::rewrite() {
  trim_notes();
  std::string text = heading_;
  resident_height_ = 0;
  for (Device& each : devices_) {
    each.height = kUnknown;
    for (const StepRecord& record : each.recorder->closed_records()) {
      text += step_row(*each.pool, record);
    }
  }
  for (const Notes* notes : {&step_notes_, &epoch_notes_}) {
    for (const auto& note : *notes) text += note.second;
  }
  file_->replace(text + present_of_all());
}

}  // namespace torchmem::memory
