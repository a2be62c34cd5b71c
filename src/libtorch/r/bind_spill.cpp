#include "core/error.h"
#include "libtorch/memory/memory.h"
#include "libtorch/memory/spill/pager.h"
#include "r/torch_handles.h"
#include "r/values.h"

using namespace torchmem;
using memory::Pager;
using torchmem::r::guarded;

// A negative `cap` stands for the default. Returns whether the folder is held in main memory.
// [[Rcpp::export(rng = false)]]
bool native_start_spilling(const std::string& folder, double cap) {
  return guarded([&] {
    const memory::Bytes bytes = cap < 0 ? memory::kUnknown
                                : cap >= static_cast<double>(memory::kNoLimit)
                                    ? memory::kNoLimit
                                    : static_cast<memory::Bytes>(cap);
    std::shared_ptr<memory::SpillFile> file;
    try {
      file = std::make_shared<memory::SpillFile>(folder, bytes);
    } catch (const memory::SpillError& error) {
      throw InputError("`spill` must be a folder that you can write to, but ", error.what(), ".");
    }
    Pager::instance().start(file);
    return file->is_in_memory();
  });
}

// Returns how much has no room to come back to. Spilling goes on unless that is nothing.
// [[Rcpp::export(rng = false)]]
double native_stop_spilling() {
  return guarded([] { return static_cast<double>(Pager::instance().stop()); });
}

// Lets these tensors move, and their gradients. `kind` is a TensorKind.
// [[Rcpp::export(rng = false)]]
void native_introduce(const Rcpp::List& tensors, int kind) {
  const auto introduce = [](const at::Tensor& tensor, memory::TensorKind as) {
    if (tensor.defined() && tensor.has_storage()) Pager::instance().introduce(tensor.storage(), as);
  };
  guarded([&] {
    for (SEXP handle : tensors) {
      const auto* tensor = static_cast<const at::Tensor*>(r::tensor_address(handle));
      if (tensor == nullptr || !tensor->defined()) continue;
      introduce(*tensor, static_cast<memory::TensorKind>(kind));
      if (tensor->is_leaf()) introduce(tensor->grad(), memory::TensorKind::kGradients);
    }
  });
}

// [[Rcpp::export(rng = false)]]
void native_spill_all(const std::string& device) {
  guarded(
      [&] { Pager::instance().move_out(memory::pool_of(c10::Device(device)), memory::kNoLimit); });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_take_page_uses(bool go_on) {
  std::vector<double> time, page, size, is_written;
  for (const Pager::Use& use : Pager::instance().take_uses(go_on)) {
    time.push_back(static_cast<double>(use.time));
    page.push_back(static_cast<double>(use.page));
    size.push_back(static_cast<double>(use.size));
    is_written.push_back(use.is_written ? 1 : 0);
  }
  using Rcpp::Named;
  return Rcpp::List::create(Named("time") = time, Named("page") = page, Named("size") = size,
                            Named("is_written") = is_written);
}
