#include <sys/mman.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <cstring>

#include "core/memory/purge.h"
#include "mimalloc.h"

using namespace torchmem::memory;

namespace {

struct Block {
  char* data;
  Bytes size;
};

Bytes bytes_in_memory(const std::vector<Block>& blocks) {
  const Bytes page = sysconf(_SC_PAGESIZE);
  Bytes total = 0;
  for (const Block& block : blocks) {
    std::vector<unsigned char> pages(block.size / page);
    REQUIRE(mincore(block.data, block.size, pages.data()) == 0);
    for (const unsigned char flags : pages) total += (flags & 1) * page;
  }
  return total;
}

}  // namespace

TEST_CASE("the pages that mimalloc keeps are returned, and live blocks keep their values") {
  setenv("MIMALLOC_PURGE_DELAY", "-1", 1);  // so that no clock plays a part
  const Mimalloc mimalloc;
  std::vector<Block> live;
  std::vector<Block> dead;
  for (int i = 0; i < 60; ++i) {
    const Bytes size = std::array<Bytes, 5>{1, 3, 6, 20, 2}[i % 5] * kMiB;
    const Block block{static_cast<char*>(mimalloc.allocate(size, 4096)), size};
    std::memset(block.data, 1, size);
    (i < 10 ? live : dead).push_back(block);
  }
  const Allocate allocate = [&](Bytes size) {
    return std::shared_ptr<void>(mimalloc.allocate(size, 64), mimalloc.free);
  };
  CHECK(keeps_free_pages(allocate));
  for (const Block& block : dead) mimalloc.free(block.data);
  const Bytes kept = bytes_in_memory(dead);
  REQUIRE(kept == 320 * kMiB);

  purge_free_pages(allocate);
  CHECK(bytes_in_memory(dead) < kept / 5);
  for (const Block& block : live)
    CHECK(std::count(block.data, block.data + block.size, 1) == block.size);
}

TEST_CASE("malloc needs no purging") {
  CHECK_FALSE(keeps_free_pages(
      [](Bytes size) { return std::shared_ptr<void>(std::malloc(size), std::free); }));
}

TEST_CASE("purging ends when the allocator has nothing to give") {
  int requests = 0;
  purge_free_pages([&](Bytes /*size*/) {
    ++requests;
    return std::shared_ptr<void>();
  });
  CHECK(requests == 1);
}
