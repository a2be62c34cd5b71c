// The portable library's ConvLSTM.
#include "core/borrowed_team.h"
#include "core/threads.h"
#include "lantern/library.h"
#include "lantern/r/tensors.h"
#include "lantern/stack.h"
#include "r/stack_values.h"

using namespace torchmem;
using namespace torchmem::r;

namespace {

const lantern::Function<int()> get_num_threads("_lantern_get_num_threads");
const lantern::Function<void(int)> set_num_threads("_lantern_set_num_threads");

}  // namespace

lantern::Stack r::as_stack(const Rcpp::List& stack,
                           const std::function<lantern::Tensor(SEXP)>& convert) {
  // Any symbol of LibTorch's own leads to the OpenMP team that it uses.
  [[maybe_unused]] static const bool has_team =
      borrow_team_of(lantern::find_symbol("aoti_torch_get_dim"), [] { return get_num_threads(); });
  auto result = read_stack<lantern::Stack>(stack, convert);
  result.threads = kernel_threads(get_num_threads());
  return result;
}

void r::rethrow_for_r() {
  try {
    throw;
  } catch (const lantern::Error& error) {
    throw TorchError(error.what());
  }
}

int r::exchange_threads(int count) {
  if (!lantern::is_bound()) return 1;
  const int old = get_num_threads();
  if (count > 0 && count != old) set_num_threads(count);
  return old;
}

// "cpu" or "card" if these tensors are all on that device, in types that the fused kernels take,
// and "float32 cpu" if they are also all float32. Otherwise it is "elsewhere".
// [[Rcpp::export(rng = false)]]
std::string native_placement(const Rcpp::List& tensors) {
  return guarded([&]() -> std::string {
    const lantern::Tensor first = as_tensor(tensors.at(0));
    bool all_float = true;
    for (const SEXP given : tensors) {
      const lantern::Tensor tensor = as_tensor(given);
      if (!tensor.defined() || !tensor.type() || tensor.is_cpu() != first.is_cpu() ||
          tensor.card() != first.card()) {
        return "elsewhere";
      }
      all_float = all_float && tensor.type() == lantern::Type::kFloat32;
    }
    if (first.is_cpu()) return all_float ? "float32 cpu" : "cpu";
    return first.card() ? "card" : "elsewhere";
  });
}

// These two do what native_convlstm() and its cell do, for tensors that are not "elsewhere".
// [[Rcpp::export(rng = false)]]
Rcpp::List native_lantern_convlstm(const Rcpp::List& stack, SEXP x, const Rcpp::List& states,
                                   SEXP lengths) {
  return guarded([&] {
    const auto initial = read_states<lantern::State>(states, as_tensor);
    return wrap_outputs(
        run_stack(as_stack(stack, as_tensor), as_tensor(x), initial, as_indices(lengths)),
        wrap_tensor);
  });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_lantern_cell(const Rcpp::List& stack, SEXP x, const Rcpp::List& state) {
  return guarded([&] {
    return wrap_state(run_cell(as_stack(stack, as_tensor), as_tensor(x),
                               read_state<lantern::State>(state, as_tensor)),
                      wrap_tensor);
  });
}
