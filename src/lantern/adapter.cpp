#include "lantern/adapter.h"

#include <numeric>

#include "core/huge_pages.h"
#include "core/memory/system.h"
#include "lantern/card.h"
#include "lantern/library.h"

namespace torchmem::lantern {
namespace {

const Function<bool()> grad_mode("_lantern_autograd_is_enabled");
const Function<void*(void* outputs, void* inputs, void* seeds, bool retain_graph, bool create_graph,
                     bool allow_unused)>
    autograd_grad("_lantern_autograd_grad");

}  // namespace

Tensor TensorHost::empty(const Sizes& sizes, Type type) const {
  Tensor tensor = like_.new_empty(sizes, type);
  if (like_.is_cpu()) {
    advise_if_mapped(tensor.data(), std::accumulate(sizes.begin(), sizes.end(), size_of(type),
                                                    std::multiplies<>()));
  }
  return tensor;
}

// No layer here has another state type than float32.
Tensor TensorHost::new_tape(Index size, Type /*type*/) const { return take_tape(like_, size); }

convlstm::Block TensorHost::allocate(Type type, Index count) {
  const Index floats = convlstm::ceil_div(count * size_of(type), size_of(Type::kFloat32));
  if (!loan_ && like_.is_cpu()) loan_ = std::make_shared<WorkspaceLoan>();
  if (float* const lent = loan_ ? loan_->take(floats) : nullptr) return {loan_, lent};
  const auto tensor = std::make_shared<Tensor>(empty({floats}, Type::kFloat32));
  return {tensor, tensor->view(convlstm::Leading::kNone).base};
}

Index TensorHost::headroom(Index wanted) {
  if (const std::optional<int> card = like_.card()) return card_headroom(*card, wanted);
  // Asking the system takes as long as a small layer does.
  constexpr Index kAlwaysThere = 16 * memory::kMiB;
  if (wanted <= kAlwaysThere) return wanted;
  const auto [free, total] = memory::system_memory();
  return free == memory::kUnknown ? wanted : std::min(wanted, free);
}

}  // namespace torchmem::lantern

namespace torchmem::convlstm::op {

bool Adapter<lantern::Tensor>::is_grad_enabled() { return lantern::grad_mode(); }

lantern::Tensors Adapter<lantern::Tensor>::differentiate(const Tensors& outputs,
                                                         const Tensors& inputs,
                                                         const Tensors& seeds) {
  return lantern::as_tensors(lantern::adopt_variables(
      lantern::autograd_grad(as_variables(outputs).get(), as_variables(inputs).get(),
                             as_variables(seeds).get(), true, true, true)));
}

}  // namespace torchmem::convlstm::op
