#include "values.h"

namespace torchmem::r {

SEXP field(const Rcpp::List& list, const char* name) {
  return list.size() > 0 && list.containsElementNamed(name) ? SEXP(list[name]) : R_NilValue;
}

std::vector<std::int64_t> as_indices(SEXP numbers) {
  if (Rf_isNull(numbers)) return {};
  const Rcpp::NumericVector values(numbers);
  return {values.begin(), values.end()};
}

}  // namespace torchmem::r
