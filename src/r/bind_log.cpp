#include "core/memory/process.h"
#include "r/values.h"

using torchmem::memory::Journal;
using torchmem::memory::manager;
using torchmem::r::guarded;

// [[Rcpp::export(rng = false)]]
void native_open_journal(const std::string& path, const std::string& heading) {
  guarded([&] { manager().with_journal([&](Journal& journal) { journal.open(path, heading); }); });
}

// [[Rcpp::export(rng = false)]]
void native_close_journal() {
  guarded([] {
    manager().close_finished_step();
    manager().with_journal([](Journal& journal) { journal.close(); });
  });
}

// [[Rcpp::export(rng = false)]]
void native_journal_note(bool is_epoch, double number, const std::string& lines) {
  const auto topic = is_epoch ? Journal::Topic::kEpoch : Journal::Topic::kStep;
  manager().with_journal(
      [&](Journal& journal) { journal.note(topic, static_cast<std::int64_t>(number), lines); });
}

// [[Rcpp::export(rng = false)]]
std::string native_journal_trouble() {
  std::string trouble;
  manager().with_journal([&](Journal& journal) { trouble = journal.take_trouble(); });
  return trouble;
}
