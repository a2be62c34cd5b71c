#include "core/memory/census.h"

#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace torchmem::memory {
namespace {

class CensusTaker {
 public:
  CensusTaker(const CensusTensors& tensors, Inspector& inspector) : inspector_(inspector) {
    for (const void* handle : tensors.weights) add_weight(contents_of(handle));
    for (const void* handle : tensors.optimizer) {
      census_.optimizer.push_back(claim(contents_of(handle)));
    }
    for (const void* handle : tensors.others) add_other(contents_of(handle));
  }

  void read_graphs(std::uint64_t first_node) {
    std::unordered_set<const void*> seen;
    while (!waiting_.empty()) {
      const Contents::Node node = waiting_.back();
      waiting_.pop_back();
      if (node.sequence == Contents::kLeaf || !seen.insert(node.address).second) continue;
      census_.newest_node = std::max(census_.newest_node, node.sequence);
      const Contents contents = inspector_.node(node.address);
      for (const Contents::Storage& storage : contents.storages) add_activation(storage, node);
      if (node.sequence >= first_node) note_uses(contents, node.sequence);
      waiting_.insert(waiting_.end(), contents.nodes.begin(), contents.nodes.end());
    }
  }

  Census result() {
    // By age, each with the sum of those before it.
    std::vector<std::pair<std::uint64_t, Bytes>> ages;
    for (const auto& [address, activation] : activations_) {
      ages.emplace_back(activation.sequence, activation.size);
      census_.largest = std::max(census_.largest, activation.size);
    }
    std::sort(ages.begin(), ages.end());
    for (auto& [sequence, size] : ages)
      census_.activations += std::exchange(size, census_.activations);
    for (Census::Weight& weight : census_.weights) {
      if (weight.first_use == Contents::kLeaf) continue;
      const auto later =
          std::lower_bound(ages.begin(), ages.end(), std::pair{weight.first_use, Bytes{0}});
      weight.saved_before = later == ages.end() ? census_.activations : later->second;
    }
    return census_;
  }

 private:
  struct Activation {
    Bytes size;
    std::uint64_t sequence;  // of the oldest node that has it
  };

  Contents contents_of(const void* handle) {
    return handle != nullptr ? inspector_.tensor(handle) : Contents{};
  }

  Bytes claim(const Contents::Storage& storage) {
    return claimed_.insert(storage.address).second ? storage.size : 0;
  }

  Bytes claim(const Contents& contents) {
    Bytes size = 0;
    for (const Contents::Storage& storage : contents.storages) size += claim(storage);
    return size;
  }

  // A tensor's own storage comes before its gradient's.
  void add_weight(const Contents& contents) {
    Census::Weight& weight = census_.weights.emplace_back();
    if (contents.storages.empty()) return;
    weight_at_.emplace(contents.storages[0].address, census_.weights.size() - 1);
    weight.size = claim(contents.storages[0]);
    weight.gradient = claim(contents);
  }

  void add_other(const Contents& contents) {
    census_.others.push_back(contents.nodes.empty() ? claim(contents) : 0);
    if (contents.nodes.empty()) return;
    waiting_.insert(waiting_.end(), contents.nodes.begin(), contents.nodes.end());
    for (const Contents::Storage& storage : contents.storages) {
      add_activation(storage, contents.nodes[0]);
    }
  }

  void add_activation(const Contents::Storage& storage, const Contents::Node& node) {
    if (claimed_.count(storage.address) > 0) return;
    Activation& found =
        activations_.try_emplace(storage.address, Activation{storage.size, node.sequence})
            .first->second;
    found.sequence = std::min(found.sequence, node.sequence);
  }

  // A weight that is trained is a leaf of the graph. A frozen one shows only where it is saved.
  void note_uses(const Contents& contents, std::uint64_t sequence) {
    for (const Contents::Node& next : contents.nodes) {
      if (next.sequence != Contents::kLeaf) continue;
      if (Census::Weight* weight = find_weight(inspector_.node(next.address).storages)) {
        ++weight->uses;
        weight->first_use = std::min(weight->first_use, sequence);
      }
    }
    if (Census::Weight* weight = find_weight(contents.storages)) {
      weight->first_use = std::min(weight->first_use, sequence);
    }
  }

  Census::Weight* find_weight(const std::vector<Contents::Storage>& storages) {
    for (const Contents::Storage& storage : storages) {
      const auto found = weight_at_.find(storage.address);
      if (found != weight_at_.end()) return &census_.weights[found->second];
    }
    return nullptr;
  }

  Inspector& inspector_;
  Census census_;
  std::unordered_set<const void*> claimed_;
  std::unordered_map<const void*, std::size_t> weight_at_;
  std::unordered_map<const void*, Activation> activations_;
  std::vector<Contents::Node> waiting_;
};

}  // namespace

Census take_census(const CensusTensors& tensors, Inspector& inspector,
                   std::optional<std::uint64_t> first_node) {
  CensusTaker taker(tensors, inspector);
  if (first_node) taker.read_graphs(*first_node);
  return taker.result();
}

}  // namespace torchmem::memory
