#include "core/error.h"
#include "core/memory/process.h"
#include "core/memory/system.h"
#include "r/torch_handles.h"
#include "r/values.h"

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

// From a name that device_name() in R has checked. The empty one stands for the current card where
// there is one, and else for the CPU.
memory::Pool& as_pool(const std::string& device) {
  const std::size_t colon = device.find(':');
  memory::Pool* pool = nullptr;
  if (device.empty() || device.rfind("cuda", 0) == 0) {
    pool = memory::find_card(colon == std::string::npos ? -1 : std::stoi(device.substr(colon + 1)));
  }
  if (pool == nullptr) pool = manager().find(device.empty() ? "cpu" : device);
  if (pool != nullptr) return *pool;
  throw InputError("`device` must be one that this machine and this build have, not ", device, ".");
}

void collect_in_r(Collection kind) {
  call_package_function("run_collection", static_cast<int>(kind));
}

}  // namespace

// The hooks are tensors whose R hooks run each kind of collection. Without R torch there are none.
// [[Rcpp::export(rng = false)]]
void native_connect(const Rcpp::List& hooks) {
  guarded([&] {
    std::vector<const void*> tensors;
    for (SEXP hook : hooks) tensors.push_back(tensor_address(hook));
    manager().connect({collect_in_r, tensors.empty() ? memory::Collect{}
                                                     : memory::collect_through_hooks(tensors)});
  });
}

// Asks R for a vector whose pages are never touched, and leaves it in the environment `holder`, if
// there is one. It must not be the value of a call: R could have promoted the cell that passes it
// on.
// [[Rcpp::export(rng = false)]]
void native_request_vector(double bytes, SEXP holder) {
  Rcpp::unwindProtect([&] {
    SEXP vector = PROTECT(Rf_allocVector(RAWSXP, static_cast<R_xlen_t>(bytes)));
    if (holder != R_NilValue) Rf_defineVar(Rf_install("vector"), vector, holder);
    UNPROTECT(1);
    return R_NilValue;
  });
  R_RunPendingFinalizers();
}

// [[Rcpp::export(rng = false)]]
void native_collect_between_calls(const Rcpp::Function& is_grad_enabled) {
  guarded(
      [&] { manager().collect_between_calls([&] { return !Rcpp::as<bool>(is_grad_enabled()); }); });
}

// [[Rcpp::export(rng = false)]]
void native_disconnect() { manager().connect({}); }

// [[Rcpp::export(rng = false)]]
void native_set_managing(bool on) {
  guarded([&] { manager().set_managing(on); });
}

// [[Rcpp::export(rng = false)]]
void native_set_budget(double share) { manager().set_budget(share); }

// [[Rcpp::export(rng = false)]]
double native_default_budget() { return memory::kDefaultBudget; }

// [[Rcpp::export(rng = false)]]
double native_goal(double live) {
  return wrap_bytes(memory::goal_for(static_cast<memory::Bytes>(std::min(live, 1e18))));
}

// [[Rcpp::export(rng = false)]]
void native_set_limit(const std::string& device, double limit) {
  const bool none = limit >= static_cast<double>(memory::kNoLimit);
  guarded([&] {
    as_pool(device).set_limit(none ? memory::kNoLimit : static_cast<memory::Bytes>(limit));
  });
}

// [[Rcpp::export(rng = false)]]
void native_host_collected(bool by_user) {
  guarded([&] { manager().host_collected(by_user); });
}

// [[Rcpp::export(rng = false)]]
void native_collect(bool full) {
  guarded([&] { return full ? manager().collect_all() : manager().collect(Collection::kMinor); });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_device(const std::string& device) {
  const memory::PoolTraits traits = guarded([&] { return as_pool(device).traits; });
  return Rcpp::List::create(Named("name") = traits.name, Named("exact") = traits.exact);
}

// [[Rcpp::export(rng = false)]]
std::vector<std::string> native_devices() {
  std::vector<std::string> names;
  for (const memory::Pool* pool : manager().pools()) names.push_back(pool->traits.name);
  return names;
}

// [[Rcpp::export(rng = false)]]
Rcpp::NumericVector native_stats(const std::string& device) {
  const memory::Stats s = guarded([&] { return manager().stats(as_pool(device)); });
  return Rcpp::NumericVector::create(
      Named("allocated") = wrap_bytes(s.allocated), Named("reserved") = wrap_bytes(s.reserved),
      Named("peak") = wrap_bytes(s.peak), Named("limit") = wrap_bytes(s.limit),
      Named("split") = wrap_bytes(s.split), Named("free") = wrap_bytes(s.free),
      Named("total") = wrap_bytes(s.total), Named("garbage_freed") = wrap_bytes(s.garbage_freed),
      Named("cache_released") = wrap_bytes(s.released),
      Named("resident") = wrap_bytes(memory::resident_bytes()),
      Named("retries") = static_cast<double>(s.retries),
      Named("failures") = static_cast<double>(s.failures),
      Named("steps") = static_cast<double>(s.steps),
      Named("collections") = static_cast<double>(s.collections),
      Named("collection_time") = s.collection_seconds, Named("outside") = wrap_bytes(s.outside));
}

// [[Rcpp::export(rng = false)]]
double native_reset_peak(const std::string& device) {
  return guarded([&] { return wrap_bytes(manager().reset_peak(as_pool(device))); });
}

// [[Rcpp::export(rng = false)]]
void native_release(const std::string& device) {
  guarded([&] { manager().release(as_pool(device)); });
}

// [[Rcpp::export(rng = false)]]
double native_mark_step() {
  return guarded([] { return static_cast<double>(manager().mark_step()); });
}

// [[Rcpp::export(rng = false)]]
void native_begin_pieces() {
  guarded([] { manager().begin_pieces(); });
}

// [[Rcpp::export(rng = false)]]
void native_end_pieces(bool completed) {
  guarded([&] { manager().end_pieces(completed); });
}

// These three are for a build that has no autograd engine, and no allocator, of its own.
// [[Rcpp::export(rng = false)]]
void native_sample_requests() { guarded(memory::sample_requests); }

// [[Rcpp::export(rng = false)]]
void native_begin_pass() { manager().tracker().begin_pass(); }

// [[Rcpp::export(rng = false)]]
void native_end_pass(bool ends_step) {
  manager().tracker().end_pass(ends_step);
  guarded([] { manager().close_finished_step(); });
}

// [[Rcpp::export(rng = false)]]
double native_close_epoch(const std::string& device) {
  return guarded([&] { return wrap_bytes(manager().close_epoch(as_pool(device))); });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_steps(const std::string& device, bool open_one) {
  using Record = memory::StepRecord;
  const std::vector<Record> records = guarded([&] {
    memory::Pool& pool = as_pool(device);
    return open_one ? std::vector{manager().step_so_far(pool)} : manager().steps(pool);
  });
  Rcpp::List columns;
  Record{}.for_each_column([&](const char* name, auto /*value*/) {
    columns.push_back(Rcpp::NumericVector(records.size()), name);
  });
  for (std::size_t row = 0; row < records.size(); ++row) {
    R_xlen_t column = 0;
    records[row].for_each_column([&](const char* /*name*/, auto value) {
      double& cell = REAL(VECTOR_ELT(columns, column++))[row];
      if constexpr (std::is_same_v<decltype(value), memory::Bytes>) {
        cell = wrap_bytes(value);
      } else {
        cell = static_cast<double>(value);
      }
    });
  }
  return columns;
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
SEXP native_watch(const std::string& device) {
  using Watch = memory::Manager::PeakWatch;
  return guarded([&] { return Rcpp::XPtr<Watch>(new Watch(manager(), as_pool(device))); });
}

// [[Rcpp::export(rng = false)]]
double native_watch_take(SEXP watch) {
  return guarded([&] { return wrap_bytes(Rcpp::XPtr<memory::Manager::PeakWatch>(watch)->take()); });
}
