// The bindings that every build needs from the start.
#include "core/fork.h"
#include "core/kernels/cpu_kernels.h"
#include "core/threads.h"
#include "lantern/library.h"
#include "r/values.h"

using namespace torchmem;
using namespace torchmem::r;

// [[Rcpp::export(rng = false)]]
void native_bind_lantern(const std::string& path) { lantern::bind(path); }

// [[Rcpp::export(rng = false)]]
std::vector<std::string> native_instruction_sets() {
  std::vector<std::string> names;
  for (const kernels::CpuKernels* cpu : kernels::supported_kernels()) names.emplace_back(cpu->isa);
  return names;
}

// Sets torch's number of threads unless `count` is zero, and returns the old number.
// [[Rcpp::export(rng = false)]]
int native_threads(int count) {
  return guarded([&] { return exchange_threads(count); });
}

// [[Rcpp::export(rng = false)]]
int native_kernel_threads(int count) { return set_kernel_threads(count); }

// [[Rcpp::export(rng = false)]]
bool native_is_forked() { return is_forked_child(); }

// [[Rcpp::export(rng = false)]]
void native_note_earlier_fork() { note_earlier_fork(); }
