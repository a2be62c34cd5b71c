// The log file, written by a manager whose pool is only numbers.
#include <catch2/catch.hpp>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "core/memory/manager.h"
#include "folder.h"

#ifndef _WIN32
#include <sys/resource.h>
#endif

using namespace torchmem::memory;
namespace fs = std::filesystem;

namespace {

struct Logged : Pool {
  Logged() : Pool({"cpu", true, false}) {
    manager.add(*this);
    manager.set_managing(true);
    manager.with_journal([&](Journal& journal) { journal.open(path.u8string(), "heading\n"); });
  }
  ~Logged() override { close(); }

  Usage usage() override { return {held, held}; }
  Capacity capacity() override { return {total - held, total}; }
  Bytes take_peak() override { return held; }
  void release() override {}

  void request(Bytes size) {
    manager.before_request(*this, size, Caller::kOther);
    held += size;
  }
  void close() {
    manager.with_journal([](Journal& journal) { journal.close(); });
  }
  std::string trouble() {
    std::string found;
    manager.with_journal([&](Journal& journal) { found = journal.take_trouble(); });
    return found;
  }
  std::vector<std::string> rows(const std::string& start) const {
    std::vector<std::string> found;
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (line.rfind(start, 0) == 0) found.push_back(line);
    }
    return found;
  }
  auto files() const { return std::distance(fs::directory_iterator(folder), {}); }

  const Folder temporary;
  const fs::path& folder = temporary.path;
  const fs::path path = folder / "memory.log";
  Bytes held = 0, total = 4096 * kMiB;
  Manager manager;
};

}  // namespace

TEST_CASE("a request that sets a new height is in the file before it is made") {
  Logged host;
  host.request(100 * kMiB);
  host.request(3000 * kMiB);
  const std::string request_and_reserved =
      '\t' + std::to_string(3000 * kMiB) + '\t' + std::to_string(100 * kMiB) + '\t';
  CHECK(host.rows("now\t").back().find(request_and_reserved) != std::string::npos);
  CHECK(host.rows("step\t").empty());
  CHECK(host.rows("end").empty());
  host.close();
  CHECK(host.rows("").back() == "end");
}

TEST_CASE("a long run with long notes keeps a bounded file, with its first spike and last note") {
  Logged host;
  const Bytes spike = 777777777;
  const std::string filler(200, 'x');
  std::uintmax_t largest = 0;
  for (int step = 1; step <= 30000; ++step) {
    host.held = step == 3 ? spike : kMiB;
    host.manager.mark_step();
    host.manager.with_journal([&](Journal& journal) {
      journal.note(Journal::Topic::kStep, step, "tag\t" + std::to_string(step) + filler + '\n');
      journal.note(Journal::Topic::kEpoch, step, "epoch\t" + filler + '\n');
    });
    largest = std::max(largest, fs::file_size(host.path));
  }
  CHECK(largest < 6 * kMiB);
  CHECK(host.files() == 1);
  CHECK(host.rows("heading").size() == 1);
  CHECK(host.rows("step\tcpu\t3\t").at(0).find(std::to_string(spike)) != std::string::npos);
  CHECK(host.rows("tag\t30000x").size() == 1);
  CHECK(host.trouble().empty());
}

TEST_CASE("a spill counts towards its step, and merged steps add theirs up") {
  Logged host;
  Recorder recorder(host);
  recorder.note_spill({{5}});
  recorder.log_step({1});
  recorder.note_spill({{0, 2}});
  recorder.log_step({1, 0, true});
  recorder.log_step({2});
  CHECK(recorder.closed_records().at(0).spilled.total() == 7);
  CHECK(recorder.closed_records().at(1).spilled.total() == 0);
}

#ifndef _WIN32
TEST_CASE("a full disk is told once, keeps what was written, and is tried again") {
  Logged host;
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{4096, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  for (int step = 0; step < 200; ++step) host.manager.mark_step();
  const std::string first = host.trouble();
  host.manager.mark_step();
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);

  CHECK(!first.empty());
  CHECK(host.trouble().empty());
  CHECK(fs::file_size(host.path) == 4096);
  host.close();
  CHECK(host.rows("step\t").size() == 201);
  CHECK(host.files() == 1);
}
#endif
