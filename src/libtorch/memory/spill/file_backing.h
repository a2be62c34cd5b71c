// A block of main memory whose bytes are in the spill file.
//
// The file is mapped privately over the block's own addresses. So every pointer into the block
// stays good, for reading and for writing, whether the block is out or not and whoever holds the
// pointer. Leaving only takes the pages from the process, and coming back only asks for them in
// advance.
#pragma once

#include <memory>

#include "libtorch/memory/spill/file.h"

namespace torchmem::memory {

class FileBacking {
 public:
  // It takes the whole pages within this range.
  FileBacking(void* data, Bytes size);
  FileBacking(const FileBacking&) = delete;
  FileBacking& operator=(const FileBacking&) = delete;
  ~FileBacking() { leave_file(); }

  // These two throw SpillError, and then the bytes are as they were. Returns how much was written.
  Bytes leave(const std::shared_ptr<SpillFile>& file);
  void come_back(bool for_writing) const;
  // Has the system start to read it from the disk.
  void read_ahead() const;
  // For one that has been read while it was out, and never written to.
  void drop_pages() const;

  // These make it ordinary memory again, with its bytes or without.
  void detach();
  void discard();
  bool is_mapped() const { return file_ != nullptr; }

 private:
  bool has_changed() const;
  void leave_file();

  char* pages_;
  Bytes size_;
  std::shared_ptr<SpillFile> file_;
  SpillFile::Extent extent_;
};

}  // namespace torchmem::memory
