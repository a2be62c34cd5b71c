#include "core/memory/census.h"
#include "core/memory/inspection.h"
#include "r/torch_handles.h"
#include "r/values.h"

using namespace torchmem;
using Rcpp::Named;

// Each list is of torch_tensors. A `first_node` of NA leaves the graphs alone.
// [[Rcpp::export(rng = false)]]
Rcpp::List native_census(const Rcpp::List& weights, const Rcpp::List& optimizer,
                         const Rcpp::List& others, const std::string& device, double first_node) {
  const auto handles = [](const Rcpp::List& tensors) {
    memory::TensorHandles found;
    for (SEXP tensor : tensors) found.push_back(r::tensor_address(tensor));
    return found;
  };
  std::optional<std::uint64_t> first;
  if (!ISNAN(first_node) && memory::inspects_graphs())
    first = static_cast<std::uint64_t>(first_node);
  const memory::Census census = r::guarded([&] {
    return memory::take_census({handles(weights), handles(optimizer), handles(others)},
                               *memory::new_inspector(device), first);
  });

  std::vector<double> size, gradient, uses, saved_before, first_use;
  for (const memory::Census::Weight& weight : census.weights) {
    const bool is_used = weight.saved_before != memory::kUnknown;
    size.push_back(static_cast<double>(weight.size));
    gradient.push_back(static_cast<double>(weight.gradient));
    uses.push_back(static_cast<double>(weight.uses));
    saved_before.push_back(is_used ? static_cast<double>(weight.saved_before) : NA_REAL);
    first_use.push_back(is_used ? static_cast<double>(weight.first_use) : NA_REAL);
  }
  return Rcpp::List::create(
      Named("weights") = Rcpp::List::create(
          Named("size") = size, Named("gradient") = gradient, Named("uses") = uses,
          Named("saved_before") = saved_before, Named("first_use") = first_use),
      Named("optimizer") = std::vector<double>(census.optimizer.begin(), census.optimizer.end()),
      Named("others") = std::vector<double>(census.others.begin(), census.others.end()),
      Named("activations") = first ? static_cast<double>(census.activations) : NA_REAL,
      Named("newest_node") = static_cast<double>(census.newest_node),
      Named("largest") = static_cast<double>(census.largest));
}
