// Copies the step log to a file as it goes, for when the process is killed. ?torchmem_log gives
// the format. It does no locking, and a failure of the file never reaches its caller.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "core/memory/recorder.h"

namespace torchmem::memory {

class LogFile;

class Journal {
 public:
  // The file is written afresh, from the recorders' bounded logs, each time it has grown this much.
  static constexpr std::size_t kMostGrowth = 2 * kMiB;
  // What it then keeps of each topic of the host's notes.
  static constexpr std::size_t kMostNotes = kMiB;

  enum class Topic : std::uint8_t { kStep, kEpoch };

  explicit Journal(std::function<StepEnd()> open_step);
  ~Journal();
  void add(Pool& pool, Recorder& recorder) { devices_.push_back({&pool, &recorder}); }

  // `heading` is the host's lines, with which the file begins. If the file cannot be written now,
  // the journal stays closed. After a later failure it tries again now and then.
  void open(const std::string& path, std::string heading);
  void close();
  // Why the file is not being written, once for each spell of that. Otherwise it is empty.
  std::string take_trouble();

  // The recorders have each logged or extended a step.
  void note_step();
  // A request is about to be made, or with size 0, has failed. It may be what ends the process.
  void note_request(const Pool& pool, Bytes size);
  // The host's own memory may have grown.
  void note_process();
  // The host's own lines about the step or epoch of this number.
  void note(Topic topic, std::int64_t number, const std::string& lines);
  // The recorders have started again.
  void restart();

 private:
  struct Device {
    Pool* pool;
    Recorder* recorder;
    Bytes height = kUnknown;  // the most that a row has shown to be wanted
    bool has_refusal = false;
  };
  using Notes = std::map<std::int64_t, std::string>;

  template <class Lines>
  void write(const Lines& lines);
  void rewrite();
  void trim_notes();
  std::string present(Device& device, Bytes request);
  std::string present_of_all(const Pool* asked = nullptr, Bytes request = 0);
  bool is_stale() const;

  const std::function<StepEnd()> open_step_;
  std::vector<Device> devices_;
  std::unique_ptr<LogFile> file_;
  std::string heading_, trouble_;
  Notes step_notes_, epoch_notes_;
  Bytes resident_height_ = 0;
  double seen_at_ = 0;   // when all devices last had a row
  double retry_at_ = 0;  // above zero while the file is failing
};

}  // namespace torchmem::memory
