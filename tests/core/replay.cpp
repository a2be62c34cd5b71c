#include "replay.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <utility>

namespace torchmem::memory {

LoopTrace::LoopTrace(const std::string& loop) {
  std::ifstream file(TORCHMEM_TRACES "/" + loop + ".txt");
  std::string heading;
  Bytes live_peak_kib = 0;
  std::getline(file, heading);
  file >> set_up >> live_peak_kib >> collection_ms[0] >> collection_ms[1] >> collection_ms[2];
  set_up *= kKiB;
  std::getline(file >> std::ws, heading);
  for (Row row; file >> row.event >> row.ms >> row.kib >> row.gradients >> row.nodes >>
                row.released >> row.dead;) {
    rows.push_back(row);
  }
  if (rows.empty() || !file.eof()) throw std::runtime_error("Cannot read the trace of " + loop);
}

std::vector<std::string> LoopTrace::names() {
  std::vector<std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator(TORCHMEM_TRACES)) {
    found.push_back(entry.path().stem().string());
  }
  std::sort(found.begin(), found.end());
  return found;
}

LoopTrace LoopTrace::faster(double times) const {
  LoopTrace copy = *this;
  for (Row& row : copy.rows) row.ms /= times;
  return copy;
}

Replay::Replay(LoopTrace trace, PoolTraits pool_traits)
    : Pool(std::move(pool_traits)), trace_(std::move(trace)) {
  allocated_ = lasting_ = trace_.set_up;
  manager_.add(*this);
  manager_.connect({[this](Collection kind) { collect(kind); }, {}});
  manager_.set_managing(true);
}

Capacity Replay::capacity() {
  return total == kUnknown ? Capacity{} : Capacity{total - allocated_, total};
}

void Replay::switch_to(LoopTrace trace) {
  garbage_.back() += lasting_;
  trace_ = std::move(trace);
  allocated_ += lasting_ = trace_.set_up;
  is_first_epoch_ = true;
  live_peak_ = 0;
}

Bytes Replay::run_epoch() {
  epoch_peak_ = 0;
  for (const LoopTrace::Row& row : trace_.rows) {
    now_ += slowness * row.ms / 1000;
    retire_blocks();
    if (traits.exact) activity_ = {row.gradients, activity_.nodes + row.nodes};
    // The small request that would close it is not in the trace.
    manager_.close_finished_step();
    if (row.event == "request") {
      if (row.released >= 0 || is_first_epoch_) request(row);
    } else if (row.event == "backward") {
      manager_.tracker().begin_pass();
    } else {
      manager_.tracker().end_pass(row.event == "step");
    }
    ++row_;
  }
  is_first_epoch_ = false;
  return epoch_peak_;
}

void Replay::request(const LoopTrace::Row& row) {
  const Bytes size = row.kib * kKiB;
  const bool in_backward = manager_.tracker().running_passes() > 0;
  if (traits.exact) {
    manager_.before_request(*this, size, in_backward ? Caller::kBackward : Caller::kOther);
  } else if (!in_backward && (unsampled_ += size) >= traits.sampling_interval) {
    unsampled_ = 0;
    manager_.before_request(*this, 0, Caller::kOther);
  }
  allocated_ += size;
  if (row.released < 0) {
    lasting_ += size;
  } else {
    in_use_.emplace(row_ + std::max(row.released, row.dead),
                    Block{size, row_ + row.dead, row.dead > 0});
    live_ += size;
  }
  live_peak_ = std::max(live_peak_, lasting_ + live_);
  epoch_peak_ = std::max(epoch_peak_, allocated_);
}

// R/mem-collect.R reaches the middle generation by way of two minor collections.
void Replay::collect(Collection asked) {
  const auto kind = static_cast<std::size_t>(asked);
  ++collections[kind];
  std::size_t oldest = asked == Collection::kFull ? kind : next_level();
  if (asked == Collection::kMiddle) {
    sweep(oldest);
    oldest = std::max({oldest, next_level(), kind});
  }
  sweep(oldest);
  now_ += slowness * trace_.collection_ms[oldest] / 1000;
}

// R turns every so many minor collections into middle ones, and every so many of those into full.
std::size_t Replay::next_level() {
  constexpr std::array kMostWithoutOlder{20, 5};
  std::size_t level = 0;
  while (level < since_older_.size() && ++since_older_[level] > kMostWithoutOlder[level]) {
    since_older_[level++] = 0;
  }
  return level;
}

void Replay::sweep(std::size_t level) {
  for (auto& [end, block] : in_use_) {
    if (block.generation > static_cast<int>(level)) continue;
    block.has_handle = block.has_handle && block.dead > row_;
    block.generation = std::min(block.generation + 1, 2);
  }
  for (std::size_t each = 0; each <= level; ++each) allocated_ -= std::exchange(garbage_[each], 0);
}

void Replay::retire_blocks() {
  while (!in_use_.empty() && in_use_.begin()->first <= row_) {
    const Block block = in_use_.extract(in_use_.begin()).mapped();
    live_ -= block.size;
    if (block.has_handle) {
      garbage_[block.generation] += block.size;
    } else {
      allocated_ -= block.size;
    }
  }
}

}  // namespace torchmem::memory
