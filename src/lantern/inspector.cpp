// Tensors as R torch's C interface shows them. It gives the shape of a graph, but not what a node
// has saved. A build on LibTorch uses this too, where src/libtorch/graph does not compile.
#include "core/memory/inspection.h"
#include "lantern/graph.h"

namespace torchmem::memory {
namespace {

using Handle = void*;
using lantern::Box;
using lantern::Function;

template <class Answer>
using Getter = Function<std::int32_t(Handle, Answer*)>;

namespace c {

const Getter<void*> data("aoti_torch_get_data_ptr");
const Getter<Bytes> storage_size("aoti_torch_get_storage_size");
const Getter<std::int64_t> storage_offset("aoti_torch_get_storage_offset");
const Getter<std::int32_t> device_type("aoti_torch_get_device_type");
const Getter<std::int32_t> device_index("aoti_torch_get_device_index");
const Function<std::int32_t()> cpu("aoti_torch_device_type_cpu");
const Function<std::int32_t()> cuda("aoti_torch_device_type_cuda");
const Function<std::int32_t()> mps("aoti_torch_device_type_mps");
const Function<Bytes(Handle)> element_size("_lantern_Tensor_element_size");
const Function<bool(Handle)> is_undefined("_lantern_Tensor_is_undefined");
const Function<bool(Handle)> has_storage("_lantern_Tensor_has_storage");
const Function<Handle(Handle)> grad("_lantern_Tensor_grad");
const Function<void(Handle)> delete_tensor("_lantern_Tensor_delete");

}  // namespace c

// Lantern copies all of a node's edges to give one of them.
constexpr std::int64_t kMostEdges = 1000;

template <class Answer>
Answer get(const Getter<Answer>& getter, Handle tensor) {
  Answer answer{};
  if (getter(tensor, &answer) != 0) throw lantern::Error("LibTorch cannot describe a tensor.");
  return answer;
}

std::string device_of(Handle tensor) {
  const std::int32_t type = get(c::device_type, tensor);
  if (type == c::cuda()) return "cuda:" + std::to_string(get(c::device_index, tensor));
  return type == c::cpu() ? "cpu" : type == c::mps() ? "mps" : "";
}

class LanternInspector final : public Inspector {
 public:
  explicit LanternInspector(std::string device) : device_(std::move(device)) {}

  Contents tensor(const void* handle) override {
    Contents contents;
    Handle tensor = const_cast<Handle>(handle);
    if (c::is_undefined(tensor)) return contents;
    add_storage(tensor, contents);
    if (!add_maker(tensor, contents)) {
      const Box gradient(c::grad(tensor), c::delete_tensor.unchecked());
      if (!c::is_undefined(gradient.get())) add_storage(gradient.get(), contents);
    }
    return contents;
  }

  Contents node(const void* address) override {
    Contents contents;
    for (const void* node : lantern::next_nodes(address, kMostEdges)) {
      contents.nodes.push_back({node, 0});
    }
    return contents;
  }

 private:
  // Returns whether there is one.
  static bool add_maker(Handle tensor, Contents& contents) {
    try {
      const void* node = lantern::node_of(tensor);
      if (node == nullptr) return false;
      contents.nodes.push_back({node, 0});
    } catch (const lantern::Error&) {  // NOLINT(bugprone-empty-catch)
      // LibTorch refuses to say for a view whose base was changed with gradients off.
    }
    contents.is_partial = true;
    return true;
  }

  void add_storage(Handle tensor, Contents& contents) const {
    if (device_of(tensor) != device_) return;
    if (!c::has_storage(tensor)) {
      contents.is_partial = true;
    } else if (const auto* first = static_cast<const char*>(get(c::data, tensor))) {
      const Bytes offset = get(c::storage_offset, tensor) * c::element_size(tensor);
      contents.storages.push_back({first - offset, get(c::storage_size, tensor)});
    }
  }

  const std::string device_;
};

}  // namespace

std::unique_ptr<Inspector> new_inspector(const std::string& device) {
  return std::make_unique<LanternInspector>(device);
}

bool inspects_graphs() { return false; }

}  // namespace torchmem::memory
