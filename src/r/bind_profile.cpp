#include "core/error.h"
#include "core/memory/process.h"
#include "core/memory/request_trace.h"
#include "r/values.h"

using namespace torchmem;
using memory::RequestTrace;

// `device` is one of native_devices(). Inf switches a part of the schedule off.
// [[Rcpp::export(rng = false)]]
void native_start_trace(const std::string& device, double minor_every, double full_every,
                        double ceiling) {
  r::guarded([&] {
    const auto bytes = [](double size) {
      return std::isfinite(size) ? static_cast<memory::Bytes>(size) : memory::kNoLimit;
    };
    memory::Pool* const pool = memory::manager().find(device);
    if (pool == nullptr) throw InputError("There is no device ", device, " to trace.");
    memory::Active<RequestTrace>::exchange(std::make_shared<RequestTrace>(
        memory::manager(), *pool,
        RequestTrace::Schedule{bytes(minor_every), bytes(full_every), bytes(ceiling)}));
  });
}

// [[Rcpp::export(rng = false)]]
double native_trace_length() {
  const auto trace = memory::Active<RequestTrace>::get();
  return trace ? static_cast<double>(trace->length()) : 0;
}

// The requests, of which there are none if no trace was running.
// [[Rcpp::export(rng = false)]]
Rcpp::List native_stop_trace() {
  std::vector<double> size, level, node;
  if (const auto trace = memory::Active<RequestTrace>::exchange(nullptr)) {
    for (const RequestTrace::Request& request : trace->requests()) {
      size.push_back(static_cast<double>(request.size));
      level.push_back(static_cast<double>(request.level));
      node.push_back(static_cast<double>(request.node));
    }
  }
  return Rcpp::List::create(Rcpp::Named("size") = size, Rcpp::Named("level") = level,
                            Rcpp::Named("node") = node);
}
