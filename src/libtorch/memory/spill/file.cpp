#include "libtorch/memory/spill/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "core/error.h"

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
  throw std::runtime_error(concatenate("the spill file in ", folder, " could not be ", verb, ": ",
                                       std::generic_category().message(error)));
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
}

SpillFile::~SpillFile() { close(descriptor_); }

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
  const auto fits = [&](const auto& gap) { return gap.second >= size; };
  if (const auto gap = std::find_if(gaps_.begin(), gaps_.end(), fits); gap != gaps_.end()) {
    const auto [offset, length] = *gap;
    gaps_.erase(gap);
    if (length > size) gaps_[offset + size] = length - size;
    return offset;
  }
  if (size > cap_ - end_) {
    throw CapReached(concatenate("the spill file has reached its cap of ", format_bytes(cap_),
                                 ", which options(torchmem.spill_cap) sets"));
  }
  end_ += size;
  length_ = std::max(length_, end_);
  return end_ - size;
}

Bytes SpillFile::write(const void* data, Bytes size) {
  const Bytes offset = reserve(size);
  const int error = transfer(pwrite, descriptor_, static_cast<const char*>(data), size, offset);
  if (error == 0) return offset;
  erase(offset, size);
  shrink();
  fail("written", folder_, error);
}

void SpillFile::read(Bytes offset, void* data, Bytes size) const {
  if (is_inherited()) throw std::runtime_error("it was spilled before this process was forked");
  const int error = transfer(pread, descriptor_, static_cast<char*>(data), size, offset);
  if (error != 0) fail("read", folder_, error);
}

void SpillFile::erase(Bytes offset, Bytes size) {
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
  if (length_ > end_ && !is_inherited() && ftruncate(descriptor_, end_) == 0) length_ = end_;
}

}  // namespace torchmem::memory
