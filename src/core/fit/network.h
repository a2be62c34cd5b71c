// A forecaster with weights of its own, which reads the host's arrays a few samples at a time.
#pragma once

#include <functional>
#include <numeric>

#include "core/fit/rollout.h"
#include "core/memory/process.h"

namespace torchmem::fit {

// Called between pieces of work. It may throw, to stop them.
using Poll = std::function<void()>;

// What roll_out() reads.
struct Inputs {
  Source x;
  std::vector<Source> known;
};

// Calls `visit(first, rows)` for each run of at most `size` rows.
template <class Visit>
void for_each_piece(const Sizes& rows, Index size, const Visit& visit) {
  const auto count = static_cast<Index>(rows.size());
  for (Index first = 0; first < count; first += size) {
    visit(first, Sizes(rows.begin() + first, rows.begin() + std::min(first + size, count)));
  }
}

template <class Tensor>
struct Network {
  using Torch = Adapter<Tensor>;

  std::string device;
  typename Torch::Stack stack;
  // A linear map of each pixel of the last h, (outputs, hidden, 1, 1) and (outputs), or undefined.
  Tensor head_weight, head_bias;
  Rollout<Tensor> rollout;

  std::vector<Tensor> parameters() const {
    std::vector<Tensor> found;
    const auto add = [&](std::initializer_list<Tensor> tensors) {
      std::copy_if(tensors.begin(), tensors.end(), std::back_inserter(found),
                   [](const Tensor& tensor) { return tensor.defined(); });
    };
    for (const auto& layer : stack.layers) {
      for (const auto& own : layer.directions) add({own.weight, own.bias, own.peephole});
    }
    add({head_weight, head_bias});
    return found;
  }

  // As roll_out(), for some rows.
  Tensor run(const Inputs& inputs, const Sizes& rows, Index horizon, const Tensor& truth,
             const Poll& poll) const {
    std::vector<convlstm::op::State<Tensor>> states;
    const auto read = [&](const Tensor& steps, bool continues) {
      poll();
      if (!continues) states.clear();
      states = run_stack(stack, steps, states, {}).states;
      const Tensor& h = states.back().h;
      return head_weight.defined() ? Torch::convolve(h, head_weight, head_bias, {0, 0}, {1, 1}) : h;
    };
    std::vector<Tensor> known;
    known.reserve(inputs.known.size());
    for (const Source& each : inputs.known) known.push_back(upload<Tensor>(each, rows, device));
    return roll_out<Tensor>(rollout, read, upload<Tensor>(inputs.x, rows, device), known, horizon,
                            truth);
  }

  // Fills `out`, which is shaped like the result of roll_out(), `piece` samples at a time.
  void forecast(const Inputs& inputs, Index piece, const Array& out, const Poll& poll) {
    const memory::Manager::CacheHold cache(memory::manager());
    const typename Torch::Autograd autograd(false);
    Torch::keep_prepared_weights(stack);
    Sizes all(out.sizes[0]);
    std::iota(all.begin(), all.end(), 0);
    for_each_piece(all, piece, [&](Index first, const Sizes& rows) {
      const Floats leads = download(run(inputs, rows, out.sizes[1], {}, poll));
      const Array part = out.rows(first, leads.sizes[0]);
      if (part.sizes != leads.sizes) {
        throw InputError("A forecast must have shape ", convlstm::sizes_text(part.sizes), ", not ",
                         convlstm::sizes_text(leads.sizes), ".");
      }
      write_floats(leads.values.data(), part);
    });
  }
};

}  // namespace torchmem::fit
