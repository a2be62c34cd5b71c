#include "r/values.h"

#include "core/error.h"
#include "r/torch_handles.h"

namespace torchmem::r {

int call_package_function(const char* name, std::optional<int> argument) {
  struct Call {
    const char* name;
    std::optional<int> argument;
    int result = 0;
  } call{name, argument};
  const auto run = [](void* data) {
    auto& asked = *static_cast<Call*>(data);
    SEXP package = PROTECT(Rf_mkString("torchmem"));
    SEXP function = Rf_install(asked.name);
    SEXP expression = PROTECT(asked.argument ? Rf_lang2(function, Rf_ScalarInteger(*asked.argument))
                                             : Rf_lang1(function));
    SEXP result = Rf_eval(expression, R_FindNamespace(package));
    if (TYPEOF(result) == INTSXP && Rf_length(result) == 1) asked.result = INTEGER(result)[0];
    UNPROTECT(2);
  };
  R_ToplevelExec(run, &call);
  return call.result;
}

SEXP field(const Rcpp::List& list, const char* name) {
  return list.size() > 0 && list.containsElementNamed(name) ? SEXP(list[name]) : R_NilValue;
}

std::vector<std::int64_t> as_indices(SEXP numbers) {
  if (Rf_isNull(numbers)) return {};
  const Rcpp::NumericVector values(numbers);
  return {values.begin(), values.end()};
}

void* as_handle(SEXP tensor) {
  if (Rf_isNull(tensor)) return nullptr;
  if (TYPEOF(tensor) != EXTPTRSXP || !Rf_inherits(tensor, "torch_tensor")) {
    throw InputError("Expected a torch tensor, not an object of type ",
                     Rf_type2char(TYPEOF(tensor)), ".");
  }
  void* found = tensor_address(tensor);
  if (found == nullptr) {
    throw InputError(
        "A tensor has lost its data, as one does in saveRDS() or on its way to another process. "
        "Use torch_save() and torch_load().");
  }
  return found;
}

}  // namespace torchmem::r
