#include "libtorch/memory/checkpoint/tape.h"

#include <c10/util/ScopeExit.h>

#include <set>

#include "libtorch/memory/spill/operands.h"

namespace torchmem::checkpoint {
namespace {

using Uses = std::unordered_map<ValueId, int>;

void run(const Operation& operation, Stack& stack) {
  if (!operation.random) return operation.kernel(stack);
  at::Generator generator = operation.random->generator;
  const auto restore =
      c10::make_scope_exit([&, now = generator.get_state()] { generator.set_state(now); });
  generator.set_state(operation.random->state);
  operation.kernel(stack);
}

class Replay {
 public:
  Replay(const Tape& tape, Storages known, const std::vector<ValueId>& targets)
      : tape_(tape), storages_(std::move(known)) {
    for (const auto& [value, storage] : storages_) ++uses_[value];
    // A use that never comes keeps a value to the end.
    for (std::vector<ValueId> wanted = targets; !wanted.empty();) {
      const ValueId id = wanted.back();
      wanted.pop_back();
      const Value& value = tape.values[id];
      if (uses_[id]++ > 0 || value.kept || !needed_.insert(value.producer).second) continue;
      const std::vector<ValueId>& reads = tape.operations[value.producer].reads;
      wanted.insert(wanted.end(), reads.begin(), reads.end());
    }
  }

  Storages finish() && {
    for (const std::size_t index : needed_) perform(tape_.operations[index]);
    return std::move(storages_);
  }

 private:
  c10::Storage use(ValueId id) {
    if (const Value& value = tape_.values[id]; value.kept) {
      c10::Storage storage = value.kept->get().storage();
      // Writes through $data() and raw pointers leave the version as it was.
      TORCH_CHECK(!value.checksum.defined() || !checked_.insert(id).second ||
                      checksum_of(storage).equal(value.checksum),
                  "torchmem: an input of nn_checkpoint() has been modified by an inplace operation "
                  "since the forward pass. Change it after backward, or change a copy.");
      return storage;
    }
    return --uses_[id] > 0 ? storages_[id] : std::move(storages_.extract(id).mapped());
  }

  void produce(ValueId id, const c10::Storage& storage) {
    TORCH_CHECK(storage.nbytes() == tape_.values[id].size,
                "torchmem: an operation in nn_checkpoint() gave a result of another size when it "
                "ran again.");
    if (uses_.count(id) > 0) storages_.emplace(id, storage);
  }

  void perform(const Operation& operation) {
    std::vector<c10::Storage> inputs;
    inputs.reserve(operation.reads.size());
    for (const ValueId id : operation.reads) inputs.push_back(use(id));
    for (const auto& [place, id] : operation.writes) {
      if (!inputs[place].unique()) inputs[place] = copy_of(inputs[place]);
    }
    const at::ThreadLocalStateGuard modes(operation.modes);
    memory::Operands operands(operation.name);
    for (const c10::Storage& input : inputs) operands.add(input, false);
    for (const auto& [place, id] : operation.writes) operands.add(inputs[place], true);
    operands.bring_back();
    Stack stack;
    auto source = operation.sources.begin();
    const auto fill = [&](const at::Tensor& hollow) {
      return with_storage(hollow, inputs[*source++]);
    };
    for (const c10::IValue& each : operation.arguments) stack.push_back(map_tensors(each, fill));
    run(operation, stack);
    const std::vector<at::Tensor> results = followed_tensors(stack);
    operands.note_results(results);
    for (const auto& [place, id] : operation.writes) produce(id, inputs[place]);
    for (const auto& [place, id] : operation.results) produce(id, results.at(place).storage());
  }

  const Tape& tape_;
  Storages storages_;
  Uses uses_;
  std::set<std::size_t> needed_;
  std::set<ValueId> checked_;
};

}  // namespace

Storages Tape::replay(Storages known, const std::vector<ValueId>& targets) const {
  return Replay(*this, std::move(known), targets).finish();
}

c10::IValue map_tensors(const c10::IValue& value,
                        c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  if (value.isTensor() && is_followed(value.toTensor())) return replace(value.toTensor());
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  const c10::impl::GenericList list = value.toList().copy();
  for (std::size_t i = 0; i < list.size(); ++i) list.set(i, map_tensors(list.get(i), replace));
  return list;
}

std::vector<at::Tensor> followed_tensors(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> found;
  for (const c10::IValue& value : values) {
    map_tensors(value, [&](const at::Tensor& tensor) { return found.emplace_back(tensor); });
  }
  return found;
}

}  // namespace torchmem::checkpoint
