// The portable build's checkpoint. Each binding takes a list of tensors, as a call from R for each
// would cost more than a small block does. Addresses cross as text, and null as NA.
#include <utility>

#include "lantern/checkpoint.h"
#include "lantern/graph.h"
#include "lantern/r/tensors.h"

using namespace torchmem;
using namespace torchmem::r;
using Rcpp::Named;

namespace {

Rcpp::String wrap_address(const void* address) {
  if (address == nullptr) return NA_STRING;
  return std::to_string(reinterpret_cast<std::uintptr_t>(address));
}

const void* as_address(SEXP text) {
  if (text == NA_STRING) return nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is only compared
  return reinterpret_cast<const void*>(static_cast<std::uintptr_t>(std::stoull(CHAR(text))));
}

// With the attributes of `like`, by which a module knows parameters and buffers.
Rcpp::RObject wrap_like(const lantern::Tensor& tensor, SEXP like) {
  const Rcpp::RObject result = wrap_tensor(tensor);
  Rf_copyMostAttrib(like, result);
  return result;
}

Rcpp::List map_tensors(const Rcpp::List& tensors,
                       lantern::Tensor (*replace)(const lantern::Tensor&)) {
  Rcpp::List results(tensors.begin(), tensors.end());
  for (R_xlen_t i = 0; i < tensors.size(); ++i) {
    const lantern::Tensor tensor = as_tensor(tensors[i]);
    if (tensor.defined()) results[i] = wrap_like(replace(tensor), tensors[i]);
  }
  return results;
}

struct Watched {
  lantern::Tensor snapshot;
  lantern::Index version;
};
using Watch = Rcpp::XPtr<std::vector<Watched>>;

}  // namespace

// Starts to watch for changes. R does not get the snapshots, as they must go before an optimizer's
// step would copy the weights, and not at some later collection.
// [[Rcpp::export(rng = false)]]
SEXP native_watch_tensors(const Rcpp::List& tensors) {
  return guarded([&] {
    Watch watch(new std::vector<Watched>);
    for (const SEXP each : tensors) {
      const lantern::Tensor tensor = as_tensor(each);
      watch->push_back({lantern::snapshot(tensor), tensor.version()});
    }
    return watch;
  });
}

// Ends the watch. Gives what each tensor was at its start, or NULL if it has not changed.
// [[Rcpp::export(rng = false)]]
Rcpp::List native_changed_tensors(SEXP watch, const Rcpp::List& tensors) {
  return guarded([&] {
    const std::vector<Watched> watched = std::exchange(*Watch(watch), {});
    Rcpp::List earlier(tensors.size());
    for (R_xlen_t i = 0; i < tensors.size(); ++i) {
      const lantern::Tensor tensor = as_tensor(tensors[i]);
      const auto& [snapshot, version] = watched.at(i);
      if (tensor.version() != version || lantern::has_changed(tensor, snapshot)) {
        earlier[i] = wrap_like(snapshot.clone(), tensors[i]);
      }
    }
    return earlier;
  });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_stand_ins(const Rcpp::List& tensors) {
  return guarded([&] { return map_tensors(tensors, lantern::stand_in); });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_snapshots(const Rcpp::List& tensors) {
  return guarded([&] { return map_tensors(tensors, lantern::snapshot); });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_tensor_facts(const Rcpp::List& tensors) {
  return guarded([&] {
    const R_xlen_t count = tensors.size();
    Rcpp::LogicalVector is_defined(count), requires_grad(count), is_elsewhere(count);
    Rcpp::CharacterVector storage(count, NA_STRING);
    for (R_xlen_t i = 0; i < count; ++i) {
      const lantern::Tensor tensor = as_tensor(tensors[i]);
      if (!tensor.defined()) continue;
      is_defined[i] = 1;
      requires_grad[i] = static_cast<int>(tensor.requires_grad());
      is_elsewhere[i] = static_cast<int>(!tensor.is_cpu());
      storage[i] = wrap_address(tensor.storage());
    }
    return Rcpp::List::create(Named("is_defined") = is_defined,
                              Named("requires_grad") = requires_grad,
                              Named("is_elsewhere") = is_elsewhere, Named("storage") = storage);
  });
}

// The autograd node that made each.
// [[Rcpp::export(rng = false)]]
Rcpp::CharacterVector native_nodes(const Rcpp::List& tensors) {
  return guarded([&] {
    Rcpp::CharacterVector nodes(tensors.size(), NA_STRING);
    for (R_xlen_t i = 0; i < tensors.size(); ++i) {
      const lantern::Tensor tensor = as_tensor(tensors[i]);
      if (tensor.requires_grad()) nodes[i] = wrap_address(lantern::node_of(tensor.handle()));
    }
    return nodes;
  });
}

// For each result, the positions of the `nodes` at which its graph ends, or NA if it has other
// ends.
// [[Rcpp::export(rng = false)]]
Rcpp::List native_ends_reached(const Rcpp::List& results, const Rcpp::CharacterVector& nodes) {
  return guarded([&] {
    std::vector<const void*> ends(nodes.size());
    std::transform(nodes.begin(), nodes.end(), ends.begin(), as_address);
    Rcpp::List reached(results.size());
    for (R_xlen_t i = 0; i < results.size(); ++i) {
      const auto places = lantern::ends_reached(as_tensor(results[i]), ends);
      reached[i] = places ? Rcpp::IntegerVector(Rcpp::IntegerVector(Rcpp::wrap(*places)) + 1)
                          : Rcpp::IntegerVector::create(NA_INTEGER);
    }
    return reached;
  });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_fingerprints(const Rcpp::List& tensors) {
  return guarded([&] {
    Rcpp::List all(tensors.size());
    for (R_xlen_t i = 0; i < tensors.size(); ++i) {
      const lantern::Fingerprint sums = lantern::fingerprint(as_tensor(tensors[i]));
      all[i] = Rcpp::NumericVector(sums.begin(), sums.end());
    }
    return all;
  });
}
