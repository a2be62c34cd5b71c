#include "core/memory/holdings.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

namespace torchmem::memory {
namespace {

using Addresses = std::unordered_set<const void*>;

struct StepPart {
  std::int64_t nodes = 0;
  Bytes size = 0;
};

// `total + loss` comes after the backward pass that ends its step, and so looks like one step more.
std::int64_t count_steps(const std::map<std::int64_t, StepPart>& parts) {
  const auto count = static_cast<std::int64_t>(parts.size());
  if (count < 2) return count;
  const StepPart& last = parts.rbegin()->second;
  const bool is_stub = last.size == 0 && last.nodes < std::next(parts.rbegin())->second.nodes;
  return is_stub ? count - 1 : count;
}

class Survey {
 public:
  Survey(const std::vector<TensorHandles>& holders, Inspector& inspector, const StepMarks& marks,
         double deadline)
      : inspector_(inspector), marks_(marks), deadline_(deadline), holders_(holders.size()) {
    for (std::size_t i = 0; i < holders.size(); ++i) claim_tensors(i, holders[i]);

    std::vector<std::size_t> order(holders.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
      return holders_[a].newest > holders_[b].newest;
    });
    for (const std::size_t i : order) claim_graph(i);
    is_finished_ = !is_late_;
    // Last, as it walks a graph again for each holder that shares it.
    for (const std::size_t i : order) find_shared(i);
  }

  Holdings result() const { return {{holders_.begin(), holders_.end()}, is_finished_}; }

 private:
  struct Holder : Holding {
    std::vector<Contents> tensors;
    std::uint64_t newest = 0;
  };

  bool has_time() {
    is_late_ = is_late_ || steady_seconds() > deadline_;
    return !is_late_;
  }

  // Calls visit(node, contents) for those behind `roots` that are not yet in `seen`.
  template <class Visit>
  void walk(std::vector<Contents::Node> roots, Addresses& seen, const Visit& visit) {
    while (!roots.empty() && has_time()) {
      const Contents::Node node = roots.back();
      roots.pop_back();
      if (!seen.insert(node.address).second) continue;
      const Contents contents = inspector_.node(node.address);
      visit(node, contents);
      roots.insert(roots.end(), contents.nodes.begin(), contents.nodes.end());
    }
  }

  // Returns the size of what nobody had yet.
  Bytes claim(std::size_t index, const Contents& contents) {
    Holder& holder = holders_[index];
    holder.is_partial = holder.is_partial || contents.is_partial;
    Bytes size = 0;
    for (const Contents::Storage& storage : contents.storages) {
      if (!owners_.emplace(storage.address, index).second) continue;
      size += storage.size;
      ++holder.storages;
    }
    return size;
  }

  void claim_tensors(std::size_t index, const TensorHandles& handles) {
    Holder& holder = holders_[index];
    holder.by_tensor.resize(handles.size());
    for (std::size_t i = 0; i < handles.size() && has_time(); ++i) {
      holder.tensors.push_back(handles[i] != nullptr ? inspector_.tensor(handles[i]) : Contents{});
      holder.by_tensor[i] = claim(index, holder.tensors[i]);
      for (const Contents::Node& node : holder.tensors[i].nodes) {
        holder.newest = std::max(holder.newest, node.sequence);
      }
    }
  }

  void claim_graph(std::size_t index) {
    Holder& holder = holders_[index];
    std::map<std::int64_t, StepPart> parts;
    for (std::size_t i = 0; i < holder.tensors.size(); ++i) {
      walk(holder.tensors[i].nodes, claimed_nodes_, [&](const auto& node, const auto& contents) {
        const Bytes size = claim(index, contents);
        holder.by_tensor[i] += size;
        holder.graph += size;
        if (node.sequence == Contents::kLeaf || contents.nodes.empty()) return;
        ++holder.operations;
        StepPart& part = parts[marks_.step_of(node.sequence)];
        ++part.nodes;
        part.size += size;
      });
    }
    holder.steps = count_steps(parts);
  }

  void find_shared(std::size_t index) {
    Holder& holder = holders_[index];
    Addresses nodes;
    Addresses storages;
    std::map<std::size_t, Bytes> by_owner;
    const auto tally = [&](const Contents& contents) {
      for (const Contents::Storage& storage : contents.storages) {
        const std::size_t owner = owners_.at(storage.address);
        if (owner != index && storages.insert(storage.address).second) {
          by_owner[owner] += storage.size;
        }
      }
    };
    if (!has_time()) return;
    for (const Contents& tensor : holder.tensors) {
      tally(tensor);
      walk(tensor.nodes, nodes, [&](const auto& /*node*/, const auto& held) { tally(held); });
    }
    if (is_late_) return;
    holder.shared = 0;
    Bytes most = 0;
    for (const auto& [owner, size] : by_owner) {
      holder.shared += size;
      if (size > most) holder.shared_with = owner;
      most = std::max(most, size);
    }
  }

  Inspector& inspector_;
  const StepMarks& marks_;
  const double deadline_;
  bool is_late_ = false, is_finished_ = true;
  std::vector<Holder> holders_;
  std::unordered_map<const void*, std::size_t> owners_;  // of storages
  Addresses claimed_nodes_;
};

}  // namespace

Holdings measure_holdings(const std::vector<TensorHandles>& holders, Inspector& inspector,
                          const StepMarks& marks, double deadline) {
  return Survey(holders, inspector, marks, deadline).result();
}

}  // namespace torchmem::memory
