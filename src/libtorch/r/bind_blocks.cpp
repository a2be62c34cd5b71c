// Plain blocks of main memory, with which the tests replay recorded loops where R torch is absent.
#include <c10/core/CPUAllocator.h>

#include "r/values.h"

// [[Rcpp::export(rng = false)]]
SEXP native_allocate(double bytes) {
  return torchmem::r::guarded([&] {
    c10::DataPtr block = c10::GetCPUAllocator()->allocate(static_cast<std::size_t>(bytes));
    return Rcpp::XPtr<c10::DataPtr>(new c10::DataPtr(std::move(block)));
  });
}

// [[Rcpp::export(rng = false)]]
void native_free(SEXP block) { Rcpp::XPtr<c10::DataPtr>(block).release(); }
