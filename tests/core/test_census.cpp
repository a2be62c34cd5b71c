// The split of memory by kind, on graphs that are only numbers, and the moments that get one.
#include <catch2/catch.hpp>

#include <array>

#include "core/memory/census.h"

using namespace torchmem::memory;

namespace {

// A tensor or a node is its own Contents.
struct PlainInspector : Inspector {
  Contents tensor(const void* handle) override { return *static_cast<const Contents*>(handle); }
  Contents node(const void* address) override { return tensor(address); }
};

// Climbs by MiB, and returns the levels that got a census.
std::vector<Bytes> censuses_up_to(CensusTrigger& trigger, Bytes top) {
  std::vector<Bytes> levels;
  for (Bytes level = 1; level <= top; ++level) {
    if (trigger.is_due(level * kMiB)) levels.push_back(level);
  }
  return levels;
}

}  // namespace

TEST_CASE("a census counts each storage once, for its first kind") {
  const std::array<char, 6> at{};
  const Contents weight{{{&at[0], 100}, {&at[1], 100}}, {}};
  const Contents moment{{{&at[2], 200}}, {}};
  const Contents input{{{&at[3], 7}}, {}};
  const Contents::Node leaf{&weight, Contents::kLeaf};
  const Contents first{{{&at[3], 7}, {&at[4], 30}}, {leaf}};
  const Contents second{{{&at[0], 100}, {&at[4], 30}}, {{&first, 1}, leaf}};
  const Contents output{{{&at[5], 20}}, {{&second, 2}}};
  const CensusTensors tensors{{&weight, &weight}, {&moment}, {&input, &output, &weight, nullptr}};
  PlainInspector inspector;

  const Census census = take_census(tensors, inspector, 0);
  CHECK(census.weights[0].size + census.weights[1].size == 100);
  CHECK(census.weights[0].gradient == 100);
  CHECK(census.weights[0].uses == 2);
  CHECK(census.optimizer == std::vector<Bytes>{200});
  CHECK(census.others == std::vector<Bytes>{7, 0, 0, 0});
  CHECK(census.activations == 50);
  CHECK(census.largest == 30);
  CHECK(take_census(tensors, inspector, 2).weights[0].saved_before == 30);
}

TEST_CASE("a loop gets a few censuses as it first climbs, one at its peak, and then none") {
  CensusTrigger trigger;
  const std::vector<Bytes> first = censuses_up_to(trigger, 1000);
  CHECK(first.size() < 32);
  CHECK(first.back() > 870);
  const std::vector<Bytes> second = censuses_up_to(trigger, 1000);
  CHECK(second.size() <= 1);
  CHECK((second.empty() ? first : second).back() > 965);
  CHECK(censuses_up_to(trigger, 1000).empty());
}
