// torchmem's CUDA kernels, in every build.
#include "core/convlstm/cuda/choice.h"
#include "core/convlstm/cuda/gates.h"
#include "core/cuda/crash_guard.h"
#include "core/cuda/libraries.h"
#include "r/values.h"

using namespace torchmem;

// [[Rcpp::export(rng = false)]]
void native_set_up_cuda(bool allowed, const std::vector<std::string>& nvrtc_files,
                        const std::string& cache) {
  convlstm::cuda::allow_kernels(allowed);
  cuda::suggest_nvrtc(nvrtc_files);
  cuda::remember_crashes_in(cache);
}

// Compiles a kernel for the first card, without opening that, and returns NVRTC's version.
// [[Rcpp::export(rng = false)]]
std::string native_try_nvrtc() {
  cuda::compile(convlstm::cuda::gate_source(convlstm::Type::kFloat32, false, false),
                cuda::Device::at(0).card().capability);
  return cuda::nvrtc_version();
}

// By topic.
// [[Rcpp::export(rng = false)]]
std::map<std::string, std::string> native_cuda_notices() {
  std::map<std::string, std::string> named;
  for (const auto& [topic, text] : convlstm::cuda::take_notices()) {
    named[topic == convlstm::cuda::Topic::kFault ? "fault" : "recomputation"] = text;
  }
  return named;
}

// [[Rcpp::export(rng = false)]]
Rcpp::DataFrame native_cuda_choices() {
  using Rcpp::Named;
  std::vector<std::string> layers;
  std::vector<bool> fused;
  std::vector<std::string> reasons;
  for (const convlstm::cuda::Choice& choice : convlstm::cuda::choices()) {
    layers.push_back(choice.layer);
    fused.push_back(choice.fused);
    reasons.push_back(choice.reason);
  }
  return Rcpp::DataFrame::create(Named("layer") = layers, Named("fused") = fused,
                                 Named("reason") = reasons);
}
