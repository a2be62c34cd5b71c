#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include "convert.h"
#include "core/memory/memory.h"

using namespace torchmem;
using namespace torchmem::r;
using memory::Collection;
using memory::manager;
using Rcpp::Named;

namespace {

double wrap_bytes(memory::Bytes size) {
  if (size == memory::kNoLimit) return R_PosInf;
  return size == memory::kUnknown ? NA_REAL : static_cast<double>(size);
}

// Calls collect_garbage() in R. No R error or interrupt can leave it.
void collect_in_r(Collection kind) {
  const auto call = [](void* full) {
    SEXP name = PROTECT(Rf_mkString("torchmem"));
    SEXP expression = PROTECT(
        Rf_lang2(Rf_install("collect_garbage"), Rf_ScalarLogical(*static_cast<bool*>(full))));
    Rf_eval(expression, R_FindNamespace(name));
    UNPROTECT(2);
  };
  bool full = kind == Collection::kFull;
  R_ToplevelExec(call, &full);
}

// R torch runs a tensor's R hooks on the main thread, whichever thread of backward calls them.
void call_hooks(const at::Tensor& tensor) noexcept {
  try {
    for (const auto& hook : torch::autograd::impl::hooks(tensor)) (*hook)({tensor.detach()});
  } catch (...) {  // NOLINT(bugprone-empty-catch): the allocation then fails with its own error
  }
}

}  // namespace

// [[Rcpp::export(rng = false)]]
void native_start_counting() { manager(); }

// The hooks are tensors whose R hooks run a minor and a full collection, or NULL without R torch.
// [[Rcpp::export(rng = false)]]
void native_manage(SEXP minor_hook, SEXP full_hook) {
  memory::Collector collector{collect_in_r, {}};
  if (!Rf_isNull(minor_hook)) {
    collector.from_backward = [minor = as_tensor(minor_hook),
                               full = as_tensor(full_hook)](Collection kind) {
      call_hooks(kind == Collection::kFull ? full : minor);
    };
  }
  manager().manage(collector);
}

// [[Rcpp::export(rng = false)]]
void native_unmanage() {
  guarded([] { manager().unmanage(); });
}

// [[Rcpp::export(rng = false)]]
void native_set_limit(const std::string& device, double limit) {
  const bool none = limit >= static_cast<double>(memory::kNoLimit);
  guarded([&] {
    manager().set_limit(memory::find_device(device),
                        none ? memory::kNoLimit : static_cast<memory::Bytes>(limit));
  });
}

// [[Rcpp::export(rng = false)]]
void native_host_collected(bool by_user) {
  guarded([&] { manager().host_collected(by_user); });
}

// [[Rcpp::export(rng = false)]]
void native_collect(bool full) {
  guarded(
      [&] { manager().collect_with(collect_in_r, full ? Collection::kFull : Collection::kMinor); });
}

// [[Rcpp::export(rng = false)]]
std::string native_device(const std::string& device) {
  return guarded([&] { return memory::find_device(device).str(); });
}

// [[Rcpp::export(rng = false)]]
std::vector<std::string> native_devices() {
  std::vector<std::string> names;
  for (const c10::Device device : manager().devices()) names.push_back(device.str());
  return names;
}

// [[Rcpp::export(rng = false)]]
Rcpp::NumericVector native_stats(const std::string& device) {
  const memory::Stats s = guarded([&] { return manager().stats(memory::find_device(device)); });
  return Rcpp::NumericVector::create(
      Named("allocated") = wrap_bytes(s.allocated), Named("reserved") = wrap_bytes(s.reserved),
      Named("peak") = wrap_bytes(s.peak), Named("limit") = wrap_bytes(s.limit),
      Named("split") = wrap_bytes(s.split), Named("free") = wrap_bytes(s.free),
      Named("total") = wrap_bytes(s.total), Named("garbage_freed") = wrap_bytes(s.garbage_freed),
      Named("cache_released") = wrap_bytes(s.released),
      Named("retries") = static_cast<double>(s.retries),
      Named("failures") = static_cast<double>(s.failures),
      Named("steps") = static_cast<double>(s.steps),
      Named("collections") = static_cast<double>(s.collections),
      Named("collection_time") = s.collection_seconds);
}

// [[Rcpp::export(rng = false)]]
double native_reset_peak(const std::string& device) {
  return guarded([&] { return wrap_bytes(manager().reset_peak(memory::find_device(device))); });
}

// [[Rcpp::export(rng = false)]]
void native_release(const std::string& device) {
  guarded([&] { manager().release(memory::find_device(device)); });
}

// [[Rcpp::export(rng = false)]]
double native_mark_step() {
  return guarded([] { return static_cast<double>(manager().mark_step()); });
}

// [[Rcpp::export(rng = false)]]
double native_close_epoch(const std::string& device) {
  return guarded([&] { return wrap_bytes(manager().close_epoch(memory::find_device(device))); });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_steps(const std::string& device) {
  using Record = memory::StepRecord;
  const std::vector<Record> records =
      guarded([&] { return manager().steps(memory::find_device(device)); });
  const auto column = [&](auto Record::* member) {
    Rcpp::NumericVector values(records.size());
    std::transform(records.begin(), records.end(), values.begin(), [&](const Record& record) {
      if constexpr (std::is_same_v<decltype(member), memory::Bytes Record::*>) {
        return wrap_bytes(record.*member);
      } else {
        return static_cast<double>(record.*member);
      }
    });
    return values;
  };
  return Rcpp::List::create(
      Named("step") = column(&Record::step), Named("steps") = column(&Record::steps),
      Named("peak") = column(&Record::peak), Named("allocated") = column(&Record::allocated),
      Named("kept") = column(&Record::kept), Named("cached") = column(&Record::cached),
      Named("split") = column(&Record::split), Named("limit") = column(&Record::limit),
      Named("garbage_freed") = column(&Record::garbage_freed),
      Named("refused") = column(&Record::refused), Named("backward") = column(&Record::backward),
      Named("collections") = column(&Record::collections), Named("exact") = column(&Record::exact),
      Named("seconds") = column(&Record::seconds));
}

// [[Rcpp::export(rng = false)]]
void native_clear_log() {
  guarded([] { manager().clear_log(); });
}

// [[Rcpp::export(rng = false)]]
void native_set_aside(bool on) {
  static auto* const nested = new std::list<memory::Manager::Aside>;
  guarded([&] {
    if (on) nested->emplace_back(manager());
    if (!on && !nested->empty()) nested->pop_back();
  });
}

// [[Rcpp::export(rng = false)]]
double native_least_garbage(bool on_cpu) {
  return wrap_bytes(memory::least_garbage(on_cpu ? c10::kCPU : c10::kCUDA));
}

// [[Rcpp::export(rng = false)]]
SEXP native_watch(const std::string& device) {
  using Watch = memory::Manager::PeakWatch;
  return guarded(
      [&] { return Rcpp::XPtr<Watch>(new Watch(manager(), memory::find_device(device))); });
}

// [[Rcpp::export(rng = false)]]
double native_watch_take(SEXP watch) {
  return guarded([&] { return wrap_bytes(Rcpp::XPtr<memory::Manager::PeakWatch>(watch)->take()); });
}
