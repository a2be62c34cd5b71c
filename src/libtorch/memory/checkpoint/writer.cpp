#include "libtorch/memory/checkpoint/writer.h"

#include "libtorch/memory/seal.h"

namespace torchmem::checkpoint {

using memory::is_sealed;
using memory::seal;
using memory::unseal;

namespace {

const c10::StorageImpl* key_of(const at::Tensor& tensor) {
  return tensor.storage().unsafeGetStorageImpl();
}

// Objects may have a state, and only plain tensors can be followed.
bool is_replayable(const c10::IValue& value) {
  if (value.isTensor()) return is_followed(value.toTensor()) || is_constant(value.toTensor());
  if (value.isList()) {
    return std::all_of(value.toListRef().begin(), value.toListRef().end(), is_replayable);
  }
  return !value.isObject() && !value.isCapsule() && !value.isStorage() && !value.isTuple() &&
         !value.isGenericDict();
}

// Whether `value` is a snapshot of `storage`, which has been written to since.
bool is_outdated(const Value& value, const c10::Storage& storage) {
  const c10::Storage& kept = value.kept->peek().storage();
  return is_sealed(kept) && kept.data() != storage.data();
}

}  // namespace

TapeWriter::~TapeWriter() {
  for (const auto& [key, slot] : slots_) {
    const c10::Storage storage(slot.storage.lock());
    if (storage && !slot.version) unseal(storage);
  }
}

std::optional<ValueId> TapeWriter::result_in(const c10::Storage& storage) const {
  const auto found = slots_.find(storage.unsafeGetStorageImpl());
  if (found == slots_.end() || found->second.version || !is_sealed(storage)) return std::nullopt;
  return found->second.value;
}

ValueId TapeWriter::read(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  if (const std::optional<ValueId> id = result_in(storage)) return *id;
  if (const auto found = slots_.find(key_of(tensor)); found != slots_.end()) {
    const Slot& slot = found->second;
    if (slot.version && slot.version->is_current() &&
        !is_outdated(tape_->values[slot.value], storage)) {
      return slot.value;
    }
  }
  const ValueId id = tape_->values.size();
  Value& value = tape_->values.emplace_back();
  if ((tensor.is_view() ? tensor._base() : tensor).is_leaf() || storage.allocator() == nullptr) {
    value.kept = std::make_unique<memory::SavedTensor>(with_storage(tensor, snapshot_of(storage)));
  } else {
    value.kept = std::make_unique<memory::SavedTensor>(tensor);
    value.checksum = checksum_of(storage);
  }
  slots_.insert_or_assign(key_of(tensor),
                          Slot{storage.getWeakStorageImpl(), id, memory::Version(tensor)});
  return id;
}

void TapeWriter::keep_copy(ValueId id, const at::Tensor& tensor) {
  const at::Tensor copy = with_storage(tensor, copy_of(tensor.storage()));
  tape_->values[id].kept = std::make_unique<memory::SavedTensor>(copy);
}

void TapeWriter::protect(const std::vector<at::Tensor>& tensors) {
  for (const at::Tensor& tensor : tensors) {
    const auto found = slots_.find(key_of(tensor));
    if (found == slots_.end()) continue;
    const Slot& slot = found->second;
    // After an unseen change it is too late, and the replay will say so.
    if (slot.version && slot.version->is_current() &&
        key_of(tape_->values[slot.value].kept->peek()) == key_of(tensor)) {
      keep_copy(slot.value, tensor);
    }
  }
}

ValueId TapeWriter::add_result(const c10::Storage& storage) {
  const ValueId id = tape_->values.size();
  tape_->values.push_back({nullptr, tape_->operations.size(), storage.nbytes()});
  slots_.insert_or_assign(storage.unsafeGetStorageImpl(), Slot{storage.getWeakStorageImpl(), id});
  seal(storage);
  return id;
}

void TapeWriter::record(Call call, Region& region,
                        c10::function_ref<c10::ArrayRef<c10::IValue>()> perform) {
  const std::vector<at::Tensor> written = followed_tensors(call.written);
  if (!std::all_of(call.arguments.begin(), call.arguments.end(), is_replayable)) {
    // Its results stay unknown, and so are kept by whoever reads them.
    protect(written);
    for (const at::Tensor& tensor : written) {
      if (result_in(tensor.storage())) unseal(tensor.storage());
      slots_.erase(key_of(tensor));
    }
    perform();
    return;
  }

  Operation operation{call.name, std::move(call.kernel)};
  std::vector<c10::Storage> inputs;  // as `operation.reads`
  std::unordered_map<const c10::StorageImpl*, std::size_t> places;
  const auto note = [&](const at::Tensor& tensor) {
    const auto [entry, is_new] = places.emplace(key_of(tensor), inputs.size());
    if (is_new) {
      inputs.push_back(tensor.storage());
      region.note_read(operation.reads.emplace_back(read(tensor)));
    }
    operation.sources.push_back(entry->second);
    return hollow(tensor);
  };
  for (const c10::IValue& each : call.arguments) {
    operation.arguments.push_back(map_tensors(each, note));
  }
  if (call.generator) operation.random = {*call.generator, call.generator->get_state()};

  // If the call fails, what it read stays unsealed, and what it wrote to stays unknown.
  protect(written);
  std::vector<c10::Storage> sealed;
  for (const c10::Storage& input : inputs) {
    if (result_in(input)) unseal(sealed.emplace_back(input));
  }
  for (const at::Tensor& tensor : written) slots_.erase(key_of(tensor));
  const std::vector<at::Tensor> results = followed_tensors(perform());

  for (std::size_t place = 0; place < inputs.size(); ++place) {
    if (slots_.count(inputs[place].unsafeGetStorageImpl()) > 0) continue;
    operation.writes.push_back({place, add_result(inputs[place])});
  }
  for (std::size_t place = 0; place < results.size(); ++place) {
    if (slots_.count(key_of(results[place])) > 0) continue;
    operation.results.push_back({place, add_result(results[place].storage())});
  }
  for (const c10::Storage& input : sealed) seal(input);
  if (!operation.writes.empty() || !operation.results.empty()) {
    tape_->operations.push_back(std::move(operation));
  }
}

}  // namespace torchmem::checkpoint
