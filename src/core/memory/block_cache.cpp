#include "core/memory/block_cache.h"

namespace torchmem::memory {

void BlockCache::put(const Block& block, const Moment& now) {
  ++serial_;
  by_size_[{block.size, -serial_}] = by_age_.insert(by_age_.end(), {block, now, serial_});
  size_ += block.size;
}

std::optional<Block> BlockCache::take(Bytes size) {
  const auto found = by_size_.lower_bound({size, -serial_});
  if (found == by_size_.end() || found->first.first - size > size / 8) return std::nullopt;
  return remove(found->second);
}

std::vector<Block> BlockCache::shrink_to(Bytes size) {
  std::vector<Block> evicted;
  while (!by_age_.empty() && size_ > size) evicted.push_back(remove(by_age_.begin()));
  return evicted;
}

std::vector<Block> BlockCache::evict_idle(const Moment& cutoff) {
  std::vector<Block> evicted;
  while (!by_age_.empty() && (by_age_.front().since.step < cutoff.step ||
                              by_age_.front().since.seconds < cutoff.seconds)) {
    evicted.push_back(remove(by_age_.begin()));
  }
  return evicted;
}

Block BlockCache::remove(Entries::iterator entry) {
  const Block block = entry->block;
  by_size_.erase({block.size, -entry->serial});
  by_age_.erase(entry);
  size_ -= block.size;
  return block;
}

}  // namespace torchmem::memory
