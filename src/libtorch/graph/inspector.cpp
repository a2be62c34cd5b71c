// Tensors and autograd nodes as LibTorch has them. No saved variable is unpacked: that would reload
// or recompute one that has hooks, and throw for one that was freed or changed in place.
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/tensor.h>

#include <typeindex>
#include <unordered_map>

#include "core/memory/inspection.h"
#include "libtorch/graph/held.h"
#include "libtorch/graph/saved_fields.h"
#include "libtorch/memory/spill/pager.h"

namespace torchmem::graph {

using memory::Contents;
using torch::autograd::AutogradContext;
using torch::autograd::Node;
using torch::autograd::SavedVariable;

// Three private members, which an explicit instantiation is allowed to name. If a LibTorch
// changes one, this file fails to compile and configure leaves the folder out.
using Hooks = std::unique_ptr<torch::autograd::SavedVariableHooks>;
const at::Tensor& data_of(const SavedVariable& saved);
const Hooks& hooks_of(const SavedVariable& saved);
const std::vector<SavedVariable>& saved_in(const AutogradContext& context);

template <auto kData, auto kHooks, auto kSaved>
struct PrivateMembers {
  friend const at::Tensor& data_of(const SavedVariable& saved) { return saved.*kData; }
  friend const Hooks& hooks_of(const SavedVariable& saved) { return saved.*kHooks; }
  friend const std::vector<SavedVariable>& saved_in(const AutogradContext& context) {
    return context.*kSaved;
  }
};
template struct PrivateMembers<&SavedVariable::data_, &SavedVariable::hooks_,
                               &AutogradContext::saved_variables_>;

namespace {

// How to read the nodes of one class.
struct Layout {
  std::vector<const SavedField*> fields;
  bool is_custom_function = false;
  bool is_known = false;
};

Layout find_layout(const std::type_info& type) {
  const std::string name = c10::demangle(type.name());
  const std::string generated = "torch::autograd::generated::";
  Layout layout;
  layout.is_custom_function = name.rfind("torch::autograd::CppNode<", 0) == 0;
  const bool is_generated = name.rfind(generated, 0) == 0;
  for (const SavedField& field : saved_fields()) {
    if (is_generated && name.substr(generated.size()) == field.owner) {
      layout.fields.push_back(&field);
    }
  }
  layout.is_known =
      (is_generated && !saved_fields().empty()) || name == "torch::autograd::CopyBackwards";
  return layout;
}

// CppNode<T> has the same members for every T, and no base class that has them.
struct AnyFunction : torch::autograd::Function<AnyFunction> {
  using List = torch::autograd::variable_list;
  [[maybe_unused]] static List backward(AutogradContext* /*context*/, List gradients) {
    return gradients;
  }
};

const AutogradContext& context_of(const Node& node) {
  using AnyNode = torch::autograd::CppNode<AnyFunction>;
  return node.*static_cast<AutogradContext Node::*>(&AnyNode::ctx_);
}

void add_node(const std::shared_ptr<Node>& node, Contents& contents) {
  if (node) contents.nodes.push_back({node.get(), node->sequence_nr()});
}

class GraphInspector final : public memory::Inspector {
 public:
  explicit GraphInspector(const std::string& device) : device_(device) {}

  Contents tensor(const void* handle) override {
    Contents contents;
    add_tensor(*static_cast<const at::Tensor*>(handle), contents);
    return contents;
  }

  Contents node(const void* address) override {
    const Node& node = *static_cast<const Node*>(address);
    Contents contents;
    add_saved_by(node, contents);
    for (const auto& edge : node.next_edges()) add_node(edge.function, contents);
    return contents;
  }

 private:
  void add_storage(const at::Tensor& tensor, Contents& contents) const {
    if (!tensor.defined() || tensor.device().type() != device_.type()) return;
    if (device_.has_index() && tensor.device() != device_) return;
    if (!tensor.has_storage()) {
      contents.is_partial = true;
    } else if (const c10::Storage& storage = tensor.storage();
               memory::Pager::instance().is_out(storage)) {
      contents.storages.push_back({storage.unsafeGetStorageImpl(), 0});
    } else if (storage.data() != nullptr) {
      contents.storages.push_back({storage.data(), static_cast<memory::Bytes>(storage.nbytes())});
    }
  }

  // Through the fields, as grad_fn() may rebuild the node of a view, or throw.
  static void add_makers(const at::Tensor& tensor, Contents& contents) {
    namespace impl = torch::autograd::impl;
    const auto* meta = tensor.defined() ? impl::get_autograd_meta(tensor) : nullptr;
    if (meta == nullptr) return;
    add_node(meta->grad_fn_, contents);
    const auto* view = impl::get_view_autograd_meta(tensor);
    if (view != nullptr && view->has_bw_view())
      add_makers(view->get_backward_view().base_, contents);
  }

  void add_tensor(const at::Tensor& tensor, Contents& contents) const {
    if (!tensor.defined()) return;
    add_storage(tensor, contents);
    add_makers(tensor, contents);
    if (const auto* meta = torch::autograd::impl::get_autograd_meta(tensor)) {
      add_storage(meta->grad_, contents);
      add_makers(meta->grad_, contents);
    }
  }

  template <class Keeper>
  void add_held_by(const Keeper& keeper, Contents& contents) const {
    if (const auto* holder = dynamic_cast<const HoldsTensors*>(&keeper)) {
      holder->visit_held([&](const at::Tensor& tensor) { add_storage(tensor, contents); });
    } else {
      contents.is_partial = true;
    }
  }

  void add_saved(const SavedVariable& saved, Contents& contents) const {
    add_storage(data_of(saved), contents);
    if (hooks_of(saved)) add_held_by(*hooks_of(saved), contents);
  }

  void add_saved_by(const Node& node, Contents& contents) {
    auto found = layouts_.find(typeid(node));
    if (found == layouts_.end()) {
      found = layouts_.emplace(typeid(node), find_layout(typeid(node))).first;
    }
    const Layout& layout = found->second;
    for (const SavedField* field : layout.fields) {
      if (field->one != nullptr) {
        add_saved(node.*field->one, contents);
      } else {
        for (const SavedVariable& saved : node.*field->many) add_saved(saved, contents);
      }
    }
    if (layout.is_known) return;
    if (layout.is_custom_function) {
      const AutogradContext& context = context_of(node);
      for (const SavedVariable& saved : saved_in(context)) add_saved(saved, contents);
      for (const auto& entry : context.saved_data) {
        if (entry.second.isTensor()) add_storage(entry.second.toTensor(), contents);
      }
    } else if (const auto* leaf = dynamic_cast<const torch::autograd::AccumulateGrad*>(&node)) {
      add_tensor(leaf->variable, contents);
    } else if (const auto* in_place = dynamic_cast<const torch::autograd::CopySlices*>(&node)) {
      if (in_place->fn) add_saved_by(*in_place->fn, contents);
    } else {
      add_held_by(node, contents);
    }
  }

  const c10::Device device_;
  std::unordered_map<std::type_index, Layout> layouts_;
};

}  // namespace
}  // namespace torchmem::graph

namespace torchmem::memory {

std::unique_ptr<Inspector> new_inspector(const std::string& device) {
  return std::make_unique<graph::GraphInspector>(device);
}

bool inspects_graphs() { return true; }

}  // namespace torchmem::memory
