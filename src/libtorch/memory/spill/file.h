// A file for spilled tensors. It does no locking.
//
// Only its owner may read it, and it has no name from the moment that it is made, so the system
// removes it however the process ends.
#pragma once

#include <sys/types.h>

#include <map>
#include <stdexcept>
#include <string>

#include "core/memory/types.h"

namespace torchmem::memory {

// Its errors are std::runtime_error, in words for the user.
class SpillFile {
 public:
  struct CapReached : std::runtime_error {
    using std::runtime_error::runtime_error;
  };

  // A `cap` of kUnknown stands for half of the space that is free in the folder.
  SpillFile(std::string folder, Bytes cap);
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile();

  // Returns the offset, which is taken until it is erased.
  Bytes write(const void* data, Bytes size);
  void read(Bytes offset, void* data, Bytes size) const;
  void erase(Bytes offset, Bytes size);
  // Erased space is kept, as it is much faster to write over. This returns what is at the end.
  void shrink();

  // A forked child shares the file with its parent, and must not use it.
  bool is_inherited() const;
  // Whether the folder is held in main memory, as a tmpfs is.
  bool is_in_memory() const;
  const std::string& folder() const { return folder_; }
  Bytes cap() const { return cap_; }

 private:
  Bytes reserve(Bytes size);

  const std::string folder_;
  const pid_t owner_;
  int descriptor_;
  Bytes cap_;
  Bytes end_ = 0;                // of the space that is taken
  Bytes length_ = 0;             // of the file
  std::map<Bytes, Bytes> gaps_;  // the sizes of the free ranges before the end, by offset
};

}  // namespace torchmem::memory
