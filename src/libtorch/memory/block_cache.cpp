#include "libtorch/memory/block_cache.h"

#include <algorithm>

#include "libtorch/memory/pages.h"

// AddressSanitizer has to be told which of our own pages are free.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(data, size)
#define ASAN_UNPOISON_MEMORY_REGION(data, size)
#endif

namespace torchmem::memory {

void BlockCache::put(const Block& block, const Moment& now) {
  index(by_age_.insert(by_age_.end(), {block, now, ++serial_}));
  size_ += block.size;
  ASAN_POISON_MEMORY_REGION(block.data, block.size);
}

void BlockCache::index(Entries::iterator entry) {
  by_address_[entry->block.data] = entry;
  by_size_[{entry->block.size, -entry->serial}] = entry->block.data;
}

char* BlockCache::take(Bytes size) {
  if (size > size_) return nullptr;
  const auto fitting = by_size_.lower_bound({size, -serial_});
  char* const data = fitting != by_size_.end() ? fitting->second : find_adjacent(size);
  for (Bytes taken = 0; data != nullptr && taken < size;)
    taken += cut(data + taken, size - taken).size;
  return data;
}

char* BlockCache::find_adjacent(Bytes size) const {
  Block run{nullptr, 0};
  for (const auto& [data, entry] : by_address_) {
    if (run.data == nullptr || run.data + run.size != data) run = {data, 0};
    run.size += entry->block.size;
    if (run.size >= size) return run.data;
  }
  return nullptr;
}

Block BlockCache::cut(char* data, Bytes size) {
  const auto entry = by_address_.extract(data).mapped();
  by_size_.erase({entry->block.size, -entry->serial});
  size = std::min(size, entry->block.size);
  size_ -= size;
  ASAN_UNPOISON_MEMORY_REGION(data, size);
  entry->block = {data + size, entry->block.size - size};
  if (entry->block.size > 0) {
    index(entry);
  } else {
    by_age_.erase(entry);
  }
  return {data, size};
}

std::vector<Block> BlockCache::shrink_to(Bytes size) {
  std::vector<Block> evicted;
  while (!by_age_.empty() && size_ > size) {
    evicted.push_back(cut(by_age_.front().block.data, whole_pages(size_ - size)));
  }
  return evicted;
}

std::vector<Block> BlockCache::evict_idle(const Moment& cutoff) {
  std::vector<Block> evicted;
  while (!by_age_.empty() && (by_age_.front().since.step < cutoff.step ||
                              by_age_.front().since.seconds < cutoff.seconds)) {
    evicted.push_back(cut(by_age_.front().block.data, size_));
  }
  return evicted;
}

}  // namespace torchmem::memory
