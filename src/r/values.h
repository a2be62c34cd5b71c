// What the bindings of every build share. Nothing here needs LibTorch.
#pragma once

#include <Rcpp.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace torchmem::r {

// Rcpp names a condition after the exception's type, which with_native_errors() in R relies on.
struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct TorchError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Each library defines these two for its own host, in libtorch/r or in lantern/r.

// Rethrows the exception that is being handled, and the host's own as one of the types above.
[[noreturn]] void rethrow_for_r();
// Sets torch's number of threads unless `count` is zero, and returns the old number.
int exchange_threads(int count);

template <class Body>
auto guarded(const Body& body) {
  try {
    return body();
  } catch (...) {
    rethrow_for_r();
  }
}

// Calls a function of the package, with one argument or none. No R error or interrupt can leave it.
// Returns the result if that is one integer, and else 0.
int call_package_function(const char* name, std::optional<int> argument = {});

// NULL where `list` has no such element.
SEXP field(const Rcpp::List& list, const char* name);

template <class Value>
Value get(const Rcpp::List& list, const char* name) {
  return Rcpp::as<Value>(field(list, name));
}

std::vector<std::int64_t> as_indices(SEXP numbers);

// The at::Tensor behind a torch_tensor, or null for NULL. Throws InputError for anything else.
void* as_handle(SEXP tensor);

}  // namespace torchmem::r
