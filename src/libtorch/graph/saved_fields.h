// Where LibTorch's generated autograd nodes keep what they have saved. A node has no method that
// lists it without unpacking it, so configure writes this table from LibTorch's own header.
#pragma once

#include <torch/csrc/autograd/function.h>

#include <vector>

namespace torchmem::graph {

struct SavedField {
  using Node = torch::autograd::Node;
  using Saved = torch::autograd::SavedVariable;

  template <class Owner>
  constexpr SavedField(const char* name, Saved Owner::* field)
      : owner(name), one(static_cast<Saved Node::*>(field)) {}
  template <class Owner>
  constexpr SavedField(const char* name, std::vector<Saved> Owner::* field)
      : owner(name), many(static_cast<std::vector<Saved> Node::*>(field)) {}

  const char* owner;  // a class in torch::autograd::generated
  Saved Node::* one = nullptr;
  std::vector<Saved> Node::* many = nullptr;
};

const std::vector<SavedField>& saved_fields();

}  // namespace torchmem::graph
