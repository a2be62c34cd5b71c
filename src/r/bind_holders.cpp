#include "core/memory/inspection.h"
#include "core/memory/process.h"
#include "r/torch_handles.h"
#include "r/values.h"

using namespace torchmem;
using memory::Holding;
using Rcpp::Named;

// `tensors` has a list of torch_tensors for each holder.
// [[Rcpp::export(rng = false)]]
Rcpp::List native_holdings(const Rcpp::List& tensors, const std::string& device, double seconds) {
  std::vector<memory::TensorHandles> handles;
  for (const Rcpp::List held : tensors) {
    memory::TensorHandles& found = handles.emplace_back();
    for (SEXP tensor : held) found.push_back(r::tensor_address(tensor));
  }
  const memory::Holdings holdings = r::guarded([&] {
    return memory::measure_holdings(handles, *memory::new_inspector(device),
                                    memory::manager().step_marks(),
                                    memory::steady_seconds() + seconds);
  });

  std::vector<std::vector<double>> by_tensor;
  std::vector<double> graph, storages, operations, steps, shared, shared_with;
  std::vector<bool> partial;
  for (const Holding& each : holdings.holders) {
    by_tensor.emplace_back(each.by_tensor.begin(), each.by_tensor.end());
    graph.push_back(static_cast<double>(each.graph));
    storages.push_back(static_cast<double>(each.storages));
    operations.push_back(static_cast<double>(each.operations));
    steps.push_back(static_cast<double>(each.steps));
    shared.push_back(each.shared == memory::kUnknown ? NA_REAL : static_cast<double>(each.shared));
    shared_with.push_back(
        each.shared_with == Holding::kNobody ? NA_REAL : static_cast<double>(each.shared_with + 1));
    partial.push_back(each.is_partial);
  }
  return Rcpp::List::create(Named("by_tensor") = by_tensor, Named("graph") = graph,
                            Named("storages") = storages, Named("operations") = operations,
                            Named("steps") = steps, Named("shared") = shared,
                            Named("shared_with") = shared_with, Named("partial") = partial,
                            Named("is_finished") = holdings.is_finished,
                            Named("sees_graphs") = memory::inspects_graphs());
}
