#include "libtorch/memory/spill/file_backing.h"

#include <c10/util/ScopeExit.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "libtorch/memory/pages.h"

namespace torchmem::memory {

FileBacking::FileBacking(void* data, Bytes size) {
  const auto start = static_cast<Bytes>(reinterpret_cast<std::uintptr_t>(data));
  const Bytes skipped = whole_pages(start) - start;
  pages_ = static_cast<char*>(data) + skipped;
  size_ = (size - skipped) / whole_pages(1) * whole_pages(1);
}

Bytes FileBacking::leave(const std::shared_ptr<SpillFile>& file) {
  if (file_ && !has_changed()) {
    file_->map(extent_, pages_);
    return 0;
  }
  // Never over the old copy, which a write that fails would spoil.
  const SpillFile::Extent written = file->write(pages_, size_);
  try {
    file->map(written, pages_);
  } catch (const SpillError&) {
    file->erase(written);
    throw;
  }
  leave_file();
  file_ = file;
  extent_ = written;
  return size_;
}

// The system knows of every write, as that gives the process a page of its own. Where it does not
// tell, the block counts as changed.
bool FileBacking::has_changed() const {
  const int table = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (table < 0) return true;
  const auto closing = c10::make_scope_exit([&] { close(table); });
  using Entry = std::uint64_t;
  const Bytes page = whole_pages(1);
  std::vector<Entry> entries(size_ / page);
  const auto wanted = static_cast<ssize_t>(entries.size() * sizeof(Entry));
  const auto first = static_cast<off_t>(reinterpret_cast<std::uintptr_t>(pages_) / page);
  if (pread(table, entries.data(), wanted, first * off_t{sizeof(Entry)}) != wanted) return true;
  return std::any_of(entries.begin(), entries.end(), [](Entry entry) {
    constexpr Entry kPresentOrSwapped = Entry{3} << 62;
    constexpr Entry kOfFile = Entry{1} << 61;
    return (entry & kPresentOrSwapped) != 0 && (entry & kOfFile) == 0;
  });
}

void FileBacking::come_back([[maybe_unused]] bool for_writing) const {
#ifdef __linux__
  // MADV_POPULATE_READ and MADV_POPULATE_WRITE, which are newer than some systems' headers. Before
  // Linux 5.14 they fail, and the pages come as they are touched.
  if (file_ && madvise(pages_, size_, for_writing ? 23 : 22) != 0 && errno == EFAULT) {
    throw SpillError({SpillStop::Reason::kDisk},
                     "the spill file in " + file_->folder() + " could not be read");
  }
#endif
}

void FileBacking::read_ahead() const { madvise(pages_, size_, MADV_WILLNEED); }

void FileBacking::drop_pages() const { madvise(pages_, size_, MADV_DONTNEED); }

void FileBacking::detach() {
  constexpr Bytes kPiece = 2 * kMiB;
  std::vector<char> piece;
  for (Bytes done = 0; file_ && done < size_; done += kPiece) {
    piece.assign(pages_ + done, pages_ + std::min(done + kPiece, size_));
    if (!replace_pages(pages_ + done, static_cast<Bytes>(piece.size()))) return;
    std::copy(piece.begin(), piece.end(), pages_ + done);
  }
  leave_file();
}

void FileBacking::discard() {
  if (file_) replace_pages(pages_, size_);
  leave_file();
}

void FileBacking::leave_file() {
  if (file_) std::exchange(file_, nullptr)->erase(extent_);
}

}  // namespace torchmem::memory
