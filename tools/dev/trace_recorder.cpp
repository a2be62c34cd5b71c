// Records what an R torch loop asks of the allocator, for record-traces.R.
//
// It collects in full every few megabytes, to see when R's handles die. Autograd is given copies of
// what it saves, so that its hold on a block and R's hold can be told apart.
#include <ATen/Parallel.h>
#include <ATen/SequenceNumber.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/csrc/autograd/engine.h>

#include <cmath>
#include <ctime>
#include <map>
#include <thread>

// After LibTorch, as R's headers define macros with common names.
#include <Rcpp.h>

namespace {

constexpr int kNever = -1;

struct Row {
  std::string event;
  double seconds;
  double bytes;
  bool gradients;
  double nodes;
  int released = 0;  // the row before which C++ let go of the block
  int dead = 0;      // and before which R did
  int holders = 0;
  bool follows_collection = false;
};

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

struct Recording {
  std::recursive_mutex mutex;
  std::vector<Row> rows;
  std::map<void*, int> blocks;
  double interval = R_PosInf;  // the bytes between two collections
  double since_collection = 0;
  double own_seconds = 0;
  bool is_collecting = false;
  bool gradients = true;  // at the main thread's last request
  const std::thread::id main_thread = std::this_thread::get_id();

  void add(const std::string& event, double bytes) {
    rows.push_back({event, cpu_seconds() - own_seconds, bytes, c10::GradMode::is_enabled(),
                    static_cast<double>(at::sequence_number::peek())});
  }
  void let_go(int row) {
    --rows[row].holders;
    (is_collecting ? rows[row].dead : rows[row].released) = static_cast<int>(rows.size());
  }
};
Recording& recording = *new Recording;
using Lock = std::lock_guard<std::recursive_mutex>;

// What happens while it lives is not the loop's own work.
struct Untimed {
  const double started = cpu_seconds();
  ~Untimed() { recording.own_seconds += cpu_seconds() - started; }
};

thread_local bool is_copying = false;

void collect() {
  const Untimed untimed;
  recording.is_collecting = true;
  R_gc();
  recording.is_collecting = false;
  recording.since_collection = 0;
}

struct Allocator final : c10::Allocator {
  static void free(void* data) {
    const Lock lock(recording.mutex);
    if (const auto block = recording.blocks.extract(data)) recording.let_go(block.mapped());
    c10::free_cpu(data);
  }

  c10::DataPtr allocate(std::size_t size) override {
    void* const data = c10::alloc_cpu(size);
    if (!is_copying && size > 0) note(data, static_cast<double>(size));
    return {data, data, free, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return free; }
  void copy_data(void* to, const void* from, std::size_t count) const override {
    default_copy_data(to, from, count);
  }

  // Steps and updates end where gradients are switched on or off.
  static bool is_due(double bytes) {
    const bool gradients = c10::GradMode::is_enabled();
    const bool has_switched = std::exchange(recording.gradients, gradients) != gradients;
    recording.since_collection += bytes;
    return recording.since_collection >= (has_switched ? 0 : recording.interval) &&
           std::isfinite(recording.interval);
  }

  static void note(void* data, double bytes) {
    const bool collects = std::this_thread::get_id() == recording.main_thread &&
                          !at::in_parallel_region() && is_due(bytes);
    if (collects) collect();
    const Lock lock(recording.mutex);
    recording.blocks[data] = static_cast<int>(recording.rows.size());
    recording.add("request", bytes);
    recording.rows.back().holders = 1;
    recording.rows.back().follows_collection = collects;
  }
};

struct SavedCopy final : torch::autograd::SavedVariableHooks {
  void call_pack_hook(const at::Tensor& tensor) override {
    const Untimed untimed;
    const Lock lock(recording.mutex);
    const auto block = recording.blocks.find(tensor.storage().mutable_data());
    if (block != recording.blocks.end()) ++recording.rows[row = block->second].holders;
    is_copying = true;
    copy = tensor.detach().clone();
    is_copying = false;
  }
  at::Tensor call_unpack_hook() override { return copy; }
  ~SavedCopy() override {
    const Lock lock(recording.mutex);
    if (row != kNever) recording.let_go(row);
  }

  at::Tensor copy;
  int row = kNever;
};

struct Engine final : torch::autograd::Engine {
  using Edges = torch::autograd::edge_list;
  using Variables = torch::autograd::variable_list;

  Variables execute(const Edges& roots, const Variables& inputs, bool keep_graph, bool create_graph,
                    bool accumulate_grad, const Edges& outputs) override {
    recording.add("backward", 0);
    Variables result = torch::autograd::Engine::execute(roots, inputs, keep_graph, create_graph,
                                                        accumulate_grad, outputs);
    recording.add(accumulate_grad || !create_graph ? "step" : "gradients", 0);
    return result;
  }
  std::unique_ptr<torch::autograd::SavedVariableHooks> get_default_saved_variable_hooks() override {
    return std::make_unique<SavedCopy>();
  }
};

}  // namespace

// [[Rcpp::export]]
void start_recording() {
  constexpr std::uint8_t kAboveTorchmem = 3;
  c10::SetCPUAllocator(new Allocator, kAboveTorchmem);
  static auto* const engine = new Engine;
  torch::autograd::set_default_engine_stub([]() -> torch::autograd::Engine& { return *engine; });
}

// [[Rcpp::export]]
void collect_every(double bytes) { recording.interval = bytes; }

// Collects, and returns the number of rows so far.
// [[Rcpp::export]]
int collect_now() {
  collect();
  return static_cast<int>(recording.rows.size());
}

// [[Rcpp::export]]
Rcpp::DataFrame recorded_rows() {
  const auto column = [](auto read) {
    std::vector<decltype(read(Row{}))> values;
    for (const Row& row : recording.rows) values.push_back(read(row));
    return values;
  };
  return Rcpp::DataFrame::create(
      Rcpp::Named("event") = column([](const Row& row) { return row.event; }),
      Rcpp::Named("seconds") = column([](const Row& row) { return row.seconds; }),
      Rcpp::Named("bytes") = column([](const Row& row) { return row.bytes; }),
      Rcpp::Named("gradients") = column([](const Row& row) { return row.gradients; }),
      Rcpp::Named("nodes") = column([](const Row& row) { return row.nodes; }),
      Rcpp::Named("released") = column([](const Row& row) { return row.released; }),
      Rcpp::Named("dead") = column([](const Row& row) { return row.dead; }),
      Rcpp::Named("lasts") = column([](const Row& row) { return row.holders > 0; }),
      Rcpp::Named("exact") = column([](const Row& row) { return row.follows_collection; }));
}
