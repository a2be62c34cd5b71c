// The allocator's calls of record_census() in R.
#include "core/memory/process.h"
#include "libtorch/memory/census_call.h"
#include "r/torch_handles.h"
#include "r/values.h"

using namespace torchmem;

// `hook` is a tensor whose R hook calls record_census(). NULL ends the calls.
// [[Rcpp::export(rng = false)]]
void native_connect_census(SEXP hook) {
  if (Rf_isNull(hook)) return memory::connect_census({}, {});
  r::guarded([&] {
    const memory::Collect run_hook = memory::collect_through_hooks({r::tensor_address(hook)});
    memory::connect_census([] { r::call_package_function("record_census"); },
                           [run_hook] { run_hook(memory::Collection{}); });
  });
}

// [[Rcpp::export(rng = false)]]
SEXP native_census_request() {
  using Rcpp::Named;
  const memory::CensusRequest* request = memory::current_census_request();
  if (request == nullptr) return R_NilValue;
  const memory::PassState& pass = request->pass;
  const auto number = [](auto value) { return static_cast<double>(value); };
  return Rcpp::List::create(
      Named("device") = request->device, Named("size") = number(request->size),
      Named("allocated") = number(request->allocated), Named("is_refused") = request->is_refused,
      Named("in_backward") = pass.is_running,
      Named("first_node") = pass.can_read_graphs ? number(pass.first_node) : NA_REAL,
      Named("node") = number(request->node));
}

// [[Rcpp::export(rng = false)]]
void native_answer_census(const std::string& place) {
  if (memory::CensusRequest* request = memory::current_census_request()) request->place = place;
}
