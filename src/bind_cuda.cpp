// torchmem's CUDA kernels, in every build. Nothing here needs a card.
#include "core/convlstm/cuda/choice.h"
#include "core/cuda/libraries.h"
#include "values.h"

using namespace torchmem;

// [[Rcpp::export(rng = false)]]
void native_set_up_cuda(bool allowed, const std::vector<std::string>& nvrtc_files) {
  convlstm::cuda::allow_kernels(allowed);
  cuda::suggest_nvrtc(nvrtc_files);
}

// NVRTC's version. It is an error if that or the driver is missing.
// [[Rcpp::export(rng = false)]]
std::string native_nvrtc_version() {
  cuda::driver();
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
