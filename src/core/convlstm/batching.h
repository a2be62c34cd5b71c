// How a batch goes through a stack: longest samples first, and in chunks of steps where that saves
// memory. It is written once for LibTorch's tensors and for those behind lantern's handles.
//
// `Runner` has
//   run(x, states, lengths)   all layers over all of `x`, giving `y` and `states` for each layer
//   chunk(x, states)          how many steps to take at once; see streamed_steps()
//   indices(values, like)     an index tensor on the device of `like`
#pragma once

#include <numeric>
#include <utility>

#include "core/convlstm/shape.h"

namespace torchmem::convlstm {

// The chunk of a stack whose widest layer has `values` hidden values in one step of the batch. Only
// a stack in one direction, that records no graph and leaves outputs out, can be streamed.
constexpr Index streamed_steps(Index values) {
  // Outputs that nobody asked for exist for this many values at a time, or for kFewestSteps.
  constexpr Index kStreamValues = Index{1} << 22;
  constexpr Index kFewestSteps = 4;
  return std::max(kStreamValues / values, kFewestSteps);
}

// The order of the batch's frames that reverses each sequence within its own length.
inline std::vector<Index> reversed_frames(const std::vector<Index>& lengths, Index steps) {
  std::vector<Index> frames;
  for (const Index length : lengths) {
    const auto first = static_cast<Index>(frames.size());
    for (Index t = 0; t < steps; ++t) frames.push_back(first + (t < length ? length - 1 - t : t));
  }
  return frames;
}

// Feeds the sequence in chunks, so that memory does not grow with its length. `lengths` never
// rises.
template <class Runner, class Tensor, class State>
auto run_streamed(const Runner& runner, const Tensor& x, const std::vector<State>& states,
                  const std::vector<Index>& lengths) {
  const Index steps = x.size(1);
  const Index chunk = runner.chunk(x, states);
  if (chunk >= steps) return runner.run(x, states, lengths);

  decltype(runner.run(x, states, lengths)) result;
  Tensor series;  // the last layer's outputs
  for (Index first = 0; first < (lengths.empty() ? steps : lengths[0]); first += chunk) {
    const Index count = std::min(chunk, steps - first);
    std::vector<Index> left;
    for (const Index length : lengths) {
      if (length > first) left.push_back(std::min(length - first, count));
    }
    const Index active = lengths.empty() ? x.size(0) : static_cast<Index>(left.size());
    const auto head = [&](const Tensor& t) { return t.defined() ? t.narrow(0, 0, active) : t; };

    std::vector<State> carried = first == 0 ? states : result.states;
    for (State& state : carried) state = {head(state.h), head(state.c)};
    auto out = runner.run(head(x).narrow(1, first, count), carried, left);

    if (const Tensor y = std::exchange(out.y.back(), {}); y.defined()) {
      std::vector<Index> sizes{x.size(0), steps};
      for (Index dim = 2; dim < y.dim(); ++dim) sizes.push_back(y.size(dim));
      if (first == 0) series = y.new_zeros(sizes);
      head(series).narrow(1, first, count).copy_(y);
    }
    for (std::size_t i = 0; first > 0 && i < carried.size(); ++i) {
      carried[i].h.copy_(out.states[i].h);
      carried[i].c.copy_(out.states[i].c);
    }
    if (first == 0) result = std::move(out);
  }
  result.y.back() = series;
  return result;
}

// `states` has an entry for each layer, and `lengths` one for each sample, or none.
template <class Runner, class Tensor, class State>
auto run_batch(const Runner& runner, const Tensor& x, std::vector<State> states,
               const std::vector<Index>& lengths) {
  if (std::is_sorted(lengths.rbegin(), lengths.rend())) {
    return run_streamed(runner, x, states, lengths);
  }
  const auto reorder = [](Tensor& tensor, const Tensor& order) {
    if (tensor.defined()) tensor = tensor.index_select(0, order);
  };
  const auto reorder_states = [&](std::vector<State>& all, const Tensor& order) {
    for (State& state : all) {
      reorder(state.h, order);
      reorder(state.c, order);
    }
  };

  // With the longest samples first, those still running at any step are a leading slice.
  std::vector<Index> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Index a, Index b) { return lengths[a] > lengths[b]; });
  std::vector<Index> sorted = lengths;
  std::sort(sorted.rbegin(), sorted.rend());
  const Tensor there = runner.indices(order, x);
  reorder_states(states, there);
  auto result = run_streamed(runner, x.index_select(0, there), states, sorted);

  std::vector<Index> places(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) places[order[i]] = static_cast<Index>(i);
  const Tensor back = runner.indices(places, x);
  for (Tensor& y : result.y) reorder(y, back);
  reorder_states(result.states, back);
  return result;
}

}  // namespace torchmem::convlstm
