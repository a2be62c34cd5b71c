#include "libtorch/memory/spill/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "core/error.h"
#include "libtorch/memory/pages.h"
#include "libtorch/memory/spill/forks.h"

#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

namespace torchmem::memory {
namespace {

// macOS refuses a transfer of 2 GiB or more.
constexpr Bytes kLargestTransfer = 1024 * kMiB;

// Calls pread() or pwrite() until all is done. Returns the error's number, or 0.
template <class Byte, class Call>
int transfer(const Call& call, int descriptor, Byte* data, Bytes size, Bytes offset) {
  for (Bytes done = 0; done < size;) {
    const Bytes part = std::min(size - done, kLargestTransfer);
    const Bytes moved = call(descriptor, data + done, part, offset + done);
    if (moved == 0) return EIO;
    if (moved < 0 && errno != EINTR) return errno;
    done += std::max<Bytes>(moved, 0);
  }
  return 0;
}

[[noreturn]] void fail(const char* verb, const std::string& folder, int error) {
  throw SpillError({SpillStop::Reason::kDisk},
                   concatenate("the spill file in ", folder, " could not be ", verb, ": ",
                               std::generic_category().message(error)));
}

// Linux limits the mappings of a process, and malloc needs some too. An extent may split one in
// two.
std::int64_t most_extents() {
  static const std::int64_t most = [] {
    std::int64_t mappings = 0;
    return std::ifstream("/proc/sys/vm/max_map_count") >> mappings ? mappings * 7 / 16 : kNoLimit;
  }();
  return most;
}

}  // namespace

SpillFile::SpillFile(std::string folder, Bytes cap)
    : folder_(std::move(folder)), owner_(getpid()), cap_(cap) {
  std::string path = folder_ + "/torchmem-XXXXXX";
  descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ < 0) fail("made", folder_, errno);
  unlink(path.c_str());
  if (cap_ == kUnknown) {
    struct statvfs disk{};
    fstatvfs(descriptor_, &disk);
    cap_ = static_cast<Bytes>(disk.f_bavail * disk.f_frsize / 2);
  }
  // The system ends a process that writes past this limit.
  rlimit largest{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &largest);
  cap_ = static_cast<Bytes>(std::min<rlim_t>(cap_, largest.rlim_cur));
  forks::watch(1);
}

SpillFile::~SpillFile() {
  forks::watch(-1);
  close(descriptor_);
}

bool SpillFile::is_inherited() const { return getpid() != owner_; }

bool SpillFile::is_in_memory() const {
#ifdef __linux__
  struct statfs disk{};
  return fstatfs(descriptor_, &disk) == 0 && disk.f_type == TMPFS_MAGIC;
#else
  return false;
#endif
}

Bytes SpillFile::reserve(Bytes size) {
  if (extents_ >= most_extents()) {
    throw SpillError({SpillStop::Reason::kMappings},
                     concatenate("the system's vm.max_map_count allows only ", extents_,
                                 " tensors in the spill file"));
  }
  reclaim_retired();
  const auto fits = [&](const auto& gap) { return gap.second >= size; };
  if (const auto gap = std::find_if(gaps_.begin(), gaps_.end(), fits); gap != gaps_.end()) {
    const auto [offset, length] = *gap;
    gaps_.erase(gap);
    if (length > size) gaps_[offset + size] = length - size;
    return offset;
  }
  if (size > cap_ - end_) {
    throw SpillError({SpillStop::Reason::kCap, cap_},
                     concatenate("the spill file has reached its cap of ", format_bytes(cap_),
                                 ", which options(torchmem.spill_cap) sets"));
  }
  end_ += size;
  length_ = std::max(length_, end_);
  return end_ - size;
}

SpillFile::Extent SpillFile::write(const void* data, Bytes size) {
  std::unique_lock<std::mutex> lock(mutex_);
  const Extent extent{reserve(size), size, forks::count()};
  ++extents_;
  is_draining_ = false;
  lock.unlock();
  const int error =
      transfer(pwrite, descriptor_, static_cast<const char*>(data), size, extent.offset);
  if (error == 0) return extent;
  erase(extent);
  shrink();
  fail("written", folder_, error);
}

void SpillFile::map(const Extent& extent, void* pages) const {
  if (mmap(pages, extent.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, descriptor_,
           extent.offset) != MAP_FAILED) {
    return;
  }
  // The old pages may be gone by now.
  const int error = errno;
  replace_pages(pages, extent.size);
  transfer(pread, descriptor_, static_cast<char*>(pages), extent.size, extent.offset);
  fail("mapped", folder_, error);
}

void SpillFile::erase(const Extent& extent) {
  const std::lock_guard<std::mutex> lock(mutex_);
  --extents_;
  if (const std::int64_t forks = forks::count(); forks != extent.forks) {
    retired_.push_back({extent, forks});
  } else {
    add_gap(extent.offset, extent.size);
  }
  if (is_draining_) truncate();
}

void SpillFile::reclaim_retired() {
  std::map<std::pair<std::int64_t, std::int64_t>, bool> is_seen;  // asking is a system call
  retired_.remove_if([&](const Retired& each) {
    const auto [entry, is_new] = is_seen.try_emplace({each.extent.forks, each.forks});
    if (is_new) entry->second = forks::is_any_running(each.extent.forks, each.forks);
    if (!entry->second) add_gap(each.extent.offset, each.extent.size);
    return !entry->second;
  });
}

void SpillFile::add_gap(Bytes offset, Bytes size) {
  if (const auto after = gaps_.extract(offset + size)) size += after.mapped();
  if (const auto next = gaps_.lower_bound(offset); next != gaps_.begin()) {
    const auto [start, length] = *std::prev(next);
    if (start + length == offset) {
      gaps_.erase(start);
      offset = start;
      size += length;
    }
  }
  if (offset + size == end_) {
    end_ = offset;
  } else {
    gaps_[offset] = size;
  }
}

void SpillFile::shrink() {
  const std::lock_guard<std::mutex> lock(mutex_);
  is_draining_ = true;
  reclaim_retired();
  truncate();
}

void SpillFile::truncate() {
  if (length_ > end_ && !is_inherited() && ftruncate(descriptor_, end_) == 0) length_ = end_;
}

}  // namespace torchmem::memory
