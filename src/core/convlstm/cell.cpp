#include "core/convlstm/cell.h"

#include <algorithm>
#include <map>
#include <vector>

#include "core/convlstm/options.h"
#include "core/error.h"
#include "core/kernels/cells/all.h"

namespace torchmem::convlstm {
namespace {

using Numbers = std::map<std::string, int>;

template <class... Cell>
std::vector<CellTraits> list_traits(kernels::CellList<Cell...> /*cells*/) {
  return {{Cell::kName,
           Cell::kGates,
           {Cell::kLayout[0], Cell::kLayout[1], Cell::kLayout[2], Cell::kLayout[3]},
           Cell::kTapeValues,
           Cell::kCarriesOutput,
           Cell::kHasPeepholes}...};
}

const std::vector<CellTraits>& all_traits() {
  static const std::vector<CellTraits> all = list_traits(kernels::Cells{});
  return all;
}

Numbers activations() { return {{"tanh", kernels::kTanh}, {"relu", kernels::kRelu}}; }

Numbers gate_activations() {
  return {{"sigmoid", kernels::kSigmoid},
          {"hard_sigmoid", kernels::kKeras3HardSigmoid},
          {"hard_sigmoid_keras2", kernels::kKeras2HardSigmoid}};
}

std::string name_of(int number, const Numbers& choices) {
  const auto matches = [&](const auto& choice) { return choice.second == number; };
  return std::find_if(choices.begin(), choices.end(), matches)->first;
}

}  // namespace

const CellTraits& traits_of(const CellSpec& cell) { return all_traits()[cell.kind]; }

CellSpec cell_named(const std::string& name, const std::string& activation,
                    const std::string& recurrent_activation) {
  Numbers kinds;
  for (const CellTraits& traits : all_traits()) kinds.emplace(traits.name, kinds.size());
  return {choice_named(name, kinds), choice_named(activation, activations()),
          choice_named(recurrent_activation, gate_activations())};
}

std::string describe(const CellSpec& cell) {
  return concatenate(traits_of(cell).name, " with ", name_of(cell.activation, activations()),
                     " and ", name_of(cell.gate_activation, gate_activations()));
}

}  // namespace torchmem::convlstm
