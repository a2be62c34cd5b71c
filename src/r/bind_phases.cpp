#include "core/memory/process.h"
#include "r/values.h"

using namespace torchmem;
using memory::manager;

namespace {

memory::HostCode read_r_stack(bool in_node) {
  return static_cast<memory::HostCode>(r::call_package_function("running_code", in_node ? 1 : 0));
}

}  // namespace

// [[Rcpp::export(rng = false)]]
void native_connect_phases(bool on) {
  manager().phases().connect(on ? read_r_stack : memory::ReadHostStack{});
}

// The phase of the loop's latest request, or NA in a build that cannot tell.
// [[Rcpp::export(rng = false)]]
Rcpp::String native_phase() {
  if (!manager().knows_phases()) return NA_STRING;
  return memory::kPhaseNames.at(static_cast<std::size_t>(manager().phase()));
}

// The peaks by phase since the last call. `device` is one of native_devices().
// [[Rcpp::export(rng = false)]]
Rcpp::NumericVector native_take_phase_peaks(const std::string& device) {
  Rcpp::NumericVector peaks;
  memory::Pool* const pool = manager().find(device);
  const memory::PhasePeaks taken =
      r::guarded([&] { return pool ? manager().take_phase_peaks(*pool) : memory::PhasePeaks{}; });
  for (std::size_t i = 0; i < taken.bytes.size(); ++i) {
    const memory::Bytes peak = taken.bytes[i];
    peaks.push_back(peak == memory::kUnknown ? NA_REAL : static_cast<double>(peak),
                    memory::kPhaseNames[i]);
  }
  return peaks;
}
