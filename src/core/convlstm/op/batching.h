// How a batch goes through a stack: longest samples first, and in chunks of steps where that saves
// memory.
//
// `run(x, states, lengths)` takes all of `x` through all layers, and gives their StackOutputs.
#pragma once

#include <numeric>
#include <utility>

#include "core/convlstm/op/tensors.h"

namespace torchmem::convlstm::op {

// The chunk of a stack with these layers. Only a stack in one direction, that records no graph,
// draws no masks and leaves outputs out, can be streamed.
inline Index streamed_steps(const std::vector<LayerShape>& layers) {
  // Outputs that nobody asked for exist for this many values at a time, or for kFewestSteps.
  constexpr Index kStreamValues = Index{1} << 22;
  constexpr Index kFewestSteps = 4;
  Index widest = 1;
  for (const LayerShape& layer : layers)
    widest = std::max(widest, layer.batch * layer.state_size());
  return std::max(kStreamValues / widest, kFewestSteps);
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

// Feeds the sequence `chunk` steps at a time, so that memory does not grow with its length.
// `lengths` never rises.
template <class Run, class Tensor>
StackOutputs<Tensor> run_streamed(const Run& run, Index chunk, const Tensor& x,
                                  const std::vector<State<Tensor>>& states, const Sizes& lengths) {
  const Index steps = x.size(1);
  if (chunk >= steps) return run(x, states, lengths);

  StackOutputs<Tensor> result;
  Tensor series;  // the last layer's outputs
  for (Index first = 0; first < (lengths.empty() ? steps : lengths[0]); first += chunk) {
    const Index count = std::min(chunk, steps - first);
    std::vector<Index> left;
    for (const Index length : lengths) {
      if (length > first) left.push_back(std::min(length - first, count));
    }
    const Index active = lengths.empty() ? x.size(0) : static_cast<Index>(left.size());
    const auto head = [&](const Tensor& t) { return t.defined() ? t.narrow(0, 0, active) : t; };

    std::vector<State<Tensor>> carried = first == 0 ? states : result.states;
    for (State<Tensor>& state : carried) state = {head(state.h), head(state.c)};
    StackOutputs<Tensor> out = run(head(x).narrow(1, first, count), carried, left);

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
template <class Run, class Tensor>
StackOutputs<Tensor> run_batch(const Run& run, Index chunk, const Tensor& x,
                               std::vector<State<Tensor>> states, const Sizes& lengths) {
  if (std::is_sorted(lengths.rbegin(), lengths.rend())) {
    return run_streamed(run, chunk, x, states, lengths);
  }
  const auto reorder = [](Tensor& tensor, const Tensor& order) {
    if (tensor.defined()) tensor = tensor.index_select(0, order);
  };
  const auto reorder_states = [&](std::vector<State<Tensor>>& all, const Tensor& order) {
    for (State<Tensor>& state : all) {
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
  const Tensor there = Adapter<Tensor>::indices(order, x);
  reorder_states(states, there);
  StackOutputs<Tensor> result = run_streamed(run, chunk, x.index_select(0, there), states, sorted);

  std::vector<Index> places(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) places[order[i]] = static_cast<Index>(i);
  const Tensor back = Adapter<Tensor>::indices(places, x);
  for (Tensor& y : result.y) reorder(y, back);
  reorder_states(result.states, back);
  return result;
}

}  // namespace torchmem::convlstm::op
