// Free ranges of mapped pages. It does no locking and no system calls: callers unmap what it
// evicts.
//
// Any part of a mapping can be unmapped, so ranges are split and joined freely, and no fragment is
// ever stuck. They are joined only on demand, which lets an unused neighbour grow idle.
#pragma once

#include <list>
#include <map>
#include <vector>

#include "core/memory/types.h"

namespace torchmem::memory {

struct Block {
  char* data;
  Bytes size;
};

class BlockCache {
 public:
  Bytes size() const { return size_; }

  void put(const Block& block, const Moment& now);

  // `size` bytes from the smallest block that has them, or else from adjacent blocks; or null.
  char* take(Bytes size);

  // Evicts what has been idle longest, until at most `size` is left.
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

  void index(Entries::iterator entry);
  char* find_adjacent(Bytes size) const;
  // Removes up to `size` bytes from the front of the block at `data`, and returns them.
  Block cut(char* data, Bytes size);

  Entries by_age_;  // oldest first
  std::map<char*, Entries::iterator> by_address_;
  std::map<std::pair<Bytes, std::int64_t>, char*> by_size_;  // of equals, the latest comes first
  std::int64_t serial_ = 0;
  Bytes size_ = 0;
};

}  // namespace torchmem::memory
