// Who holds what, on graphs that are only numbers.
#include <catch2/catch.hpp>

#include <deque>

#include "core/memory/holdings.h"

using namespace torchmem::memory;

namespace {

// A tensor or a node is its own Contents, and has a storage of its own.
struct Graph : Inspector {
  Contents tensor(const void* handle) override { return *static_cast<const Contents*>(handle); }
  Contents node(const void* address) override { return tensor(address); }

  Contents& add(Bytes size, std::vector<Contents::Node> before = {}) {
    Contents& made = all.emplace_back();
    if (size > 0) made.storages.push_back({&made, size});
    made.nodes = std::move(before);
    return made;
  }
  Contents::Node operation(Bytes saved, std::vector<Contents::Node> before) {
    marks.note_request(sequence + 1);
    return {&add(saved, std::move(before)), sequence++};
  }

  // Each step saves 100 bytes, and is added to the total once it has ended.
  void run(int steps) {
    const Contents::Node leaf{&weight, Contents::kLeaf};
    for (int step = 0; step < steps; ++step) {
      loss.nodes = {operation(0, {operation(100, {leaf})})};
      marks.end_step();
      total.nodes.push_back(loss.nodes[0]);
      total.nodes = {operation(0, total.nodes)};
    }
  }

  Holdings measure(double seconds = 1e6) {
    return measure_holdings({{&weight, nullptr}, {&loss}, {&total, &total}}, *this, marks,
                            steady_seconds() + seconds);
  }

  std::deque<Contents> all;
  Contents &weight = add(1000), &loss = add(4), &total = add(4);
  StepMarks marks;
  std::uint64_t sequence = 0;
};

}  // namespace

TEST_CASE("a graph counts once, for its newest holder, and weights count for their own") {
  Graph graph;
  graph.run(12);
  const Holdings found = graph.measure();
  CHECK(found.is_finished);
  CHECK(found.holders[0].by_tensor == std::vector<Bytes>{1000, 0});
  CHECK(found.holders[1].by_tensor == std::vector<Bytes>{4});
  CHECK(found.holders[1].shared == 1100);
  const Holding& total = found.holders[2];
  CHECK(total.by_tensor == std::vector<Bytes>{1204, 0});
  CHECK(total.graph == 1200);
  CHECK(total.steps == 12);
  CHECK(total.operations == 36);
  CHECK(total.shared == 1000);
  CHECK(total.shared_with == 0);
}

TEST_CASE("a long graph needs no deep stack, and a search that is late says so") {
  Graph graph;
  graph.run(50000);
  CHECK(graph.measure().holders[2].steps == 50000);
  const Holdings late = graph.measure(-1);
  CHECK(!late.is_finished);
  CHECK(late.holders[2].shared == kUnknown);
}
