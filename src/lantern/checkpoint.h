// What the portable build's checkpoint asks about tensors. R/nn-checkpoint-node.R is the rest.
#pragma once

#include <array>

#include "lantern/tensor.h"

namespace torchmem::lantern {

// The same memory and version counter behind a node of its own, which hands the gradient on
// unchanged. It is no view, so a change in place leaves the history of `tensor` alone.
Tensor stand_in(const Tensor& tensor);

// A copy that shares the memory of `tensor` until either is written to, where LibTorch can do that.
Tensor snapshot(const Tensor& tensor);

// Whether `tensor` has been written to since `earlier` was its snapshot, and now has other values.
bool has_changed(const Tensor& tensor, const Tensor& earlier);

// The places among `ends` of the nodes at which the graph of `result` ends. There is no answer if
// it also ends at some other leaf.
std::optional<std::vector<int>> ends_reached(const Tensor& result,
                                             const std::vector<const void*>& ends);

// Sums of a CPU tensor's finite values under fixed random signs. The distance between the
// fingerprints of two tensors is about that between the tensors.
using Fingerprint = std::array<double, 16>;
Fingerprint fingerprint(const Tensor& tensor);

}  // namespace torchmem::lantern
