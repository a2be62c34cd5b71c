// A file for spilled tensors. It is safe on any thread.
//
// Only its owner may read it, and it has no name from the moment that it is made, so the system
// removes it however the process ends.
#pragma once

#include <sys/types.h>

#include <list>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "core/memory/step_log.h"

namespace torchmem::memory {

// In words for the user.
struct SpillError : std::runtime_error {
  SpillError(SpillStop why, const std::string& text) : std::runtime_error(text), stop(why) {}
  SpillStop stop;
};

class SpillFile {
 public:
  struct Extent {
    Bytes offset = 0;
    Bytes size = 0;
    std::int64_t forks = 0;  // that there had been when it was written
  };

  // A `cap` of kUnknown stands for half of the space that is free in the folder.
  SpillFile(std::string folder, Bytes cap);
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile();

  // Its space is taken until it is erased.
  Extent write(const void* data, Bytes size);
  // Puts it in the place of these whole pages. Writes to them then stay in memory. If that fails,
  // they hold the same bytes as the extent all the same.
  void map(const Extent& extent, void* pages) const;
  void erase(const Extent& extent);
  // Erased space is kept, as it is much faster to write over. This returns what is at the end, and
  // goes on doing so until the next write.
  void shrink();

  // A forked child shares the file with its parent, and must not write to it.
  bool is_inherited() const;
  // Whether the folder is held in main memory, as a tmpfs is.
  bool is_in_memory() const;
  const std::string& folder() const { return folder_; }
  Bytes cap() const { return cap_; }

 private:
  struct Retired {
    Extent extent;
    std::int64_t forks;  // that there had been when it was erased
  };

  Bytes reserve(Bytes size);
  void add_gap(Bytes offset, Bytes size);
  void reclaim_retired();
  void truncate();

  const std::string folder_;
  const pid_t owner_;
  int descriptor_;
  Bytes cap_;
  std::mutex mutex_;  // guards what follows
  std::int64_t extents_ = 0;
  bool is_draining_ = false;
  std::list<Retired> retired_;   // erased, but a child may still read them
  Bytes end_ = 0;                // of the space that is taken
  Bytes length_ = 0;             // of the file
  std::map<Bytes, Bytes> gaps_;  // the sizes of the free ranges before the end, by offset
};

}  // namespace torchmem::memory
