// Has the real NVRTC compile the kernels for one architecture, and fails on any that spills, uses
// local memory or does not fit the card:  compile_kernels CAPABILITY [NVRTC'S FILES...]
// With TORCHMEM_CUBINS set to a folder, it leaves the machine code there.
#include <fstream>
#include <iostream>
#include <regex>
#include <set>

#include "benchmarks.h"
#include "core/convlstm/cuda/gates.h"
#include "core/cuda/libraries.h"

namespace {

using namespace torchmem;
using namespace torchmem::convlstm;
using namespace torchmem::convlstm::cuda;

constexpr int kBlockRegisters = 1 << 16;

// Each benchmark layer in float32, the first with its whole shortlist, and an awkward layer in
// every arithmetic, and as a GRU with any activations.
std::vector<KernelSource> sources_for(const Card& card) {
  const LayerShape awkward{3, 5, 20, 24, {{19, 4, 9, true}, {37, 3, 2}}};
  std::vector<KernelSource> sources;
  const auto add = [&](const Job& job, const std::vector<int>& routines, int rank = 0) {
    const Tilings tilings = shortlist_tilings(job).at(rank);
    for (const int routine : routines) {
      sources.push_back(source_of(tilings, static_cast<Routine>(routine)));
    }
  };
  const std::vector<int> tiled{kStepForward, kStepBackward, kInputGradient, kWeightGradient};
  const std::vector<int> others{kCopyValues, kPackForward, kPackBackward, kAddSplits,
                                kPeepholeGradients};
  for (const auto& benchmark : benchmarks::kBenchmarks) {
    for (const LayerShape& layer : benchmark.layers)
      add({layer, Type::kFloat32, true, card}, tiled);
  }
  for (const int rank : {1, 2}) {
    add({benchmarks::kBenchmarks[0].layers[0], Type::kFloat32, true, card}, tiled, rank);
  }
  for (const Type type : {Type::kFloat32, Type::kFloat16, Type::kBFloat16}) {
    add({awkward, type, false, card, true}, tiled);
    add({awkward, type, false, card}, others);
  }
  LayerShape gru = awkward;
  gru.cell = cell_named("gru", "relu", "hard_sigmoid");
  add({gru, Type::kFloat32, true, card}, {kStepForward, kStepBackward});
  add({benchmarks::kBenchmarks[0].layers[0], Type::kFloat16, false, card}, tiled);
  for (const Type type : {Type::kFloat16, Type::kBFloat16, Type::kFloat32, Type::kFloat64}) {
    for (const bool backward : {false, true}) {
      for (const bool wide : {false, true}) sources.push_back(gate_source(type, backward, wide));
    }
  }
  return sources;
}

int figure(const std::string& log, const std::string& what) {
  std::smatch match;
  if (!std::regex_search(log, match, std::regex("([0-9]+) " + what))) {
    throw std::runtime_error("The assembler's log lacks its " + what + ": " + log);
  }
  return std::stoi(match[1]);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  const int capability = std::stoi(arguments.at(1));
  torchmem::cuda::suggest_nvrtc({arguments.begin() + 2, arguments.end()});
  const auto card = std::find_if(benchmarks::kCards.begin(), benchmarks::kCards.end(),
                                 [&](const Card& known) { return known.capability == capability; });
  if (card == benchmarks::kCards.end()) throw std::runtime_error("There is no such card.");

  std::set<std::string> seen;
  int failed = 0;
  for (const KernelSource& source : sources_for(*card)) {
    if (!seen.insert(source.text()).second) continue;
    const torchmem::cuda::Binary binary = compile(source, capability);
    const int registers = figure(binary.log, "registers");
    const int local = figure(binary.log, "bytes stack frame") + figure(binary.log, "bytes spill");
    const bool fits = local == 0 && registers * source.threads <= kBlockRegisters &&
                      source.shared_bytes <= card->block_shared;
    failed += fits ? 0 : 1;
    std::cout << (fits ? "ok " : "FAILED ") << seen.size() << ' ' << source.function << ": "
              << source.threads << " threads, " << registers << " registers, "
              << source.shared_bytes << " bytes shared, " << local << " local; spec";
    for (const int number : source.spec) std::cout << ' ' << number;
    std::cout << std::endl;
    if (const char* folder = std::getenv("TORCHMEM_CUBINS")) {
      std::ofstream(concatenate(folder, "/", seen.size(), ".cubin"), std::ios::binary)
          << binary.image;
    }
  }
  std::cout << seen.size() << " kernels compiled by NVRTC " << torchmem::cuda::nvrtc_version()
            << ", of which " << failed << " do not fit\n";
  return failed == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
