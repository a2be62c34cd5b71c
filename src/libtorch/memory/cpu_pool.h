// Main memory: exact counts, an optional limit, and a cache of large, directly mapped blocks.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <mutex>
#include <thread>
#include <unordered_map>

#include "libtorch/memory/block_cache.h"
#include "libtorch/memory/requests.h"
#include "libtorch/memory/spill/file_backing.h"

namespace torchmem::memory {

// There is one, for ever: its deleter has nothing but an address to go by, and tensors outlive
// any owner that it could have.
class CpuPool final : public AllocatingPool {
 public:
  static CpuPool& instance();
  static void deleter(void* data);

  static constexpr Bytes kSmallestCached = 64 * kKiB;

  Usage usage() override;
  Capacity capacity() override;
  Bytes take_peak() override;
  c10::DataPtr allocate(Bytes size) override;
  c10::DataPtr overdraw(Bytes size) override;
  void set_limit(Bytes limit) override;
  void set_caching(bool on) override;
  void start_step(std::int64_t step) override;
  void release() override;
  void release_idle(const Moment& cutoff) override;

  // The rest is for spilling. The caller keeps the block alive meanwhile.

  // Whether blocks as small as a page get pages of their own, so that they can move.
  void set_spilling(bool on);
  // Takes over a block that was allocated before this pool was in place. Any other stays as it is.
  void adopt(c10::DataPtr& data, Bytes size);
  // What moving it out would free: nothing unless it is a block of this pool that can move.
  Bytes movable_size(const void* data);
  // Returns how much was written. It then counts as neither allocated nor reserved.
  Bytes move_out(const void* data, const std::shared_ptr<SpillFile>& file);
  // Null unless it is out.
  const FileBacking* find_out(const void* data);
  // Counts a block that is out again. Throws as allocate() does.
  void count_in(const void* data);
  // Makes ordinary memory of a block that has been out.
  void detach(const void* data);

 private:
  enum class Source : std::uint8_t { kUpstream, kHeap, kPages };

  struct Live {
    Bytes size;       // as requested
    Bytes footprint;  // rounded up to pages, if it has its own
    Source source;
    bool is_out = false;
  };

  class Lock;

  CpuPool();
  c10::DataPtr allocate(Bytes size, bool may_overdraw);
  void* obtain(Live& live, bool may_overdraw);
  void* from_source(const Live& live);
  void free(void* data);
  void count(const Live& live, bool may_overdraw);
  void trim_cache(Lock& lock);
  void uncount(const Live& live);

  // The allocator that was installed before. It serves until caching starts.
  c10::Allocator* const upstream_;
  const std::thread::id main_thread_ = std::this_thread::get_id();
  std::mutex mutex_;
  ska::flat_hash_map<const void*, Live> live_;
  std::unordered_map<const void*, FileBacking> backings_;  // of those that have ever been out
  BlockCache cache_;
  Bytes allocated_ = 0;
  Bytes in_use_ = 0;  // the footprints of what is allocated
  Bytes peak_ = 0;
  Bytes most_in_use_ = 0;  // since the cache was last emptied
  Bytes limit_ = kNoLimit;
  Bytes released_ = 0;
  std::int64_t step_ = 0;
  Bytes smallest_paged_ = kSmallestCached;
  bool caching_ = false;
  bool draining_ = false;
};

}  // namespace torchmem::memory
