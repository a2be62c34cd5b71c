// Replays a recorded loop against the manager, with a model of R's collector and a clock of its
// own. docs/internals/memory.md has the format of a trace.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "core/memory/manager.h"

namespace torchmem::memory {

struct LoopTrace {
  struct Row {
    std::string event;
    double ms;
    Bytes kib;
    bool gradients;
    int nodes, released, dead;
  };

  explicit LoopTrace(const std::string& loop);
  static std::vector<std::string> names();
  // The same loop on a machine that does its arithmetic so many times as fast.
  LoopTrace faster(double times) const;

  Bytes set_up = 0;
  std::array<double, 3> collection_ms{};
  std::vector<Row> rows;
};

class Replay final : Pool {
 public:
  Replay(LoopTrace trace, PoolTraits pool_traits);

  // Returns the epoch's peak.
  Bytes run_epoch();
  // Goes on with another loop, and drops all that the last one held.
  void switch_to(LoopTrace trace);

  Manager& manager() { return manager_; }
  std::vector<StepRecord> steps() { return manager_.steps(*this); }
  Bytes live_peak() const { return live_peak_; }
  double seconds() const { return now_; }
  double collection_seconds() { return manager_.stats(*this).collection_seconds; }
  std::array<int, 3> collections{};  // that the manager asked for, by kind
  double slowness = 1;               // of a busy machine: a factor on all times
  Bytes total = kUnknown;            // that the device has

 private:
  struct Block {
    Bytes size;
    std::int64_t dead;  // a row, counted over all epochs
    bool has_handle;
    int generation = 0;
  };

  Usage usage() override { return {allocated_, allocated_}; }
  Capacity capacity() override;
  Bytes take_peak() override { return allocated_; }
  void release() override {}

  void request(const LoopTrace::Row& row);
  void collect(Collection asked);
  std::size_t next_level();
  void sweep(std::size_t level);
  void retire_blocks();

  LoopTrace trace_;
  double now_ = 0;
  Activity activity_;
  Manager manager_{[this] { return activity_; }, [this] { return now_; }};
  std::multimap<std::int64_t, Block> in_use_;  // by the row from which nothing reaches them
  std::array<Bytes, 3> garbage_{};             // by the generation of its handles
  std::int64_t row_ = 0;
  bool is_first_epoch_ = true;
  Bytes allocated_ = 0, lasting_ = 0, live_ = 0, unsampled_ = 0, epoch_peak_ = 0, live_peak_ = 0;
  std::array<int, 2> since_older_{};
};

}  // namespace torchmem::memory
