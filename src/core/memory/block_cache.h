// Free blocks, kept by size. It does no locking and no system calls: callers unmap what it evicts.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "core/memory/types.h"

namespace torchmem::memory {

struct Block {
  void* data;
  Bytes size;
};

class BlockCache {
 public:
  Bytes size() const { return size_; }

  void put(const Block& block, const Moment& now);

  // The smallest block that holds `size` and wastes at most an eighth; of equals, the latest.
  std::optional<Block> take(Bytes size);

  // Evicts the blocks that have been idle longest, until at most `size` is left.
  std::vector<Block> shrink_to(Bytes size);

  // Evicts the blocks that were put before `cutoff` on either of its clocks.
  std::vector<Block> evict_idle(const Moment& cutoff);

 private:
  struct Entry {
    Block block;
    Moment since;
    std::int64_t serial;
  };
  using Entries = std::list<Entry>;

  Block remove(Entries::iterator entry);

  Entries by_age_;                                                       // oldest first
  std::map<std::pair<Bytes, std::int64_t>, Entries::iterator> by_size_;  // by size, then -serial
  std::int64_t serial_ = 0;
  Bytes size_ = 0;
};

}  // namespace torchmem::memory
