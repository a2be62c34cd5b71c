// The predictions of UseOrder, judged by the evictions that they lead to.
#include <catch2/catch.hpp>

#include <map>
#include <random>
#include <set>

#include "core/memory/use_order.h"

using torchmem::memory::UseOrder;

namespace {

struct TracedOperation {
  std::uint64_t name;
  std::vector<int> tensors;
};

// Training with Adam. All tensors have one size, and the activations are new in each pass. `starts`
// gets the place of each update's first operation.
std::vector<TracedOperation> training_trace(int layers, int accumulation, int updates,
                                            std::vector<std::size_t>& starts) {
  std::vector<TracedOperation> trace;
  int next = 4 * layers;
  for (int update = 0; update < updates; ++update) {
    starts.push_back(trace.size());
    for (int pass = 0; pass < accumulation; ++pass) {
      const int x = std::exchange(next, next + 2 * layers + 1);
      trace.push_back({1, {x}});
      for (int i = 0; i < layers; ++i) {
        trace.push_back({2, {x + 2 * i, 4 * i, x + 2 * i + 1}});
        trace.push_back({3, {x + 2 * i + 1, x + 2 * i + 2}});
      }
      trace.push_back({4, {x + 2 * layers}});
      for (int i = layers - 1; i >= 0; --i) {
        trace.push_back({5, {x + 2 * i + 2}});
        trace.push_back({6, {x + 2 * i, 4 * i, 4 * i + 1}});
      }
    }
    for (int i = 0; i < layers; ++i) {
      if (update == 0) trace.push_back({7, {4 * i + 2, 4 * i + 3}});
      trace.push_back({8, {4 * i + 1, 4 * i + 2, 4 * i + 3}});
      trace.push_back({9, {4 * i, 4 * i + 2, 4 * i + 3}});
    }
  }
  return trace;
}

// How many tensors have to come back between two places of the trace, with room for so many.
int count_fetches(const std::vector<TracedOperation>& trace, std::size_t from, std::size_t to,
                  std::size_t room, bool knows_future) {
  std::map<int, std::set<std::size_t>> future;
  for (std::size_t i = 0; i < trace.size(); ++i) {
    for (const int tensor : trace[i].tensors) future[tensor].insert(i);
  }
  UseOrder order;
  std::map<int, UseOrder::Uses> uses;
  std::set<int> resident;
  int fetches = 0;
  for (std::size_t i = 0; i < to; ++i) {
    std::vector<UseOrder::Uses*> operands;
    for (const int tensor : trace[i].tensors) {
      fetches += resident.insert(tensor).second && uses.count(tensor) > 0 && i >= from ? 1 : 0;
      operands.push_back(&uses[tensor]);
    }
    order.record(trace[i].name, operands);
    const auto distance = [&](int tensor) {
      if (uses[tensor].last == order.now()) return UseOrder::Time{0};
      if (!knows_future) return order.distance(uses[tensor]);
      const auto next = future[tensor].upper_bound(i);
      return static_cast<UseOrder::Time>(next == future[tensor].end() ? trace.size() : *next - i);
    };
    while (resident.size() > room) {
      resident.erase(std::max_element(resident.begin(), resident.end(),
                                      [&](int a, int b) { return distance(a) < distance(b); }));
    }
    for (const int tensor : trace[i].tensors) {
      if (*future[tensor].rbegin() == i) resident.erase(tensor);
    }
  }
  return fetches;
}

}  // namespace

TEST_CASE("from the third update, evictions are nearly as good as with perfect knowledge") {
  std::mt19937 random(GENERATE(range(1, 13)));
  const int layers = 6 + static_cast<int>(random() % 20);
  const int accumulation = 1 + static_cast<int>(random() % 4);
  const std::size_t room = 6 + random() % (3 * layers);
  CAPTURE(layers, accumulation, room);
  std::vector<std::size_t> starts;
  const auto trace = training_trace(layers, accumulation, 7, starts);
  const auto ratio = [&](int update) {
    return static_cast<double>(
               count_fetches(trace, starts[update], starts[update + 1], room, false)) /
           count_fetches(trace, starts[update], starts[update + 1], room, true);
  };
  CHECK(ratio(2) < 1.1);
  CHECK(ratio(4) < 1.1);
}

TEST_CASE("a loop stays learned long after its start has been forgotten") {
  UseOrder order;
  UseOrder::Uses idle;
  std::vector<UseOrder::Uses> uses(100);
  order.record(0, {&idle});
  for (int pass = 0; pass < 3000; ++pass) {
    for (std::size_t i = 0; i < uses.size(); ++i) order.record(i == 0 ? 1 : 2, {nullptr, &uses[i]});
  }
  CHECK(order.distance(uses[0]) == 1);
  CHECK(order.distance(uses[99]) == 100);
  CHECK(order.distance(idle) == 300000);
  order.record(0, {&idle});
  CHECK_FALSE(order.is_expected(idle));
}
