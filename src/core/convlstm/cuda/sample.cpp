#include "core/convlstm/cuda/sample.h"

#include <cmath>
#include <numeric>
#include <random>

#include "core/convlstm/cpu/select.h"
#include "core/convlstm/sequence.h"

namespace torchmem::convlstm::cuda {
namespace {

using kernels::kColumns;

// Values are multiples of their bound over this, and bfloat16 has eight bits.
constexpr int kLevels = 128;

Index product(Sizes::const_iterator first, Sizes::const_iterator last) {
  return std::accumulate(first, last, Index{1}, std::multiplies<>());
}

class HeapHost final : public Host {
 public:
  Block allocate(Type type, Index count) override {
    const auto bytes = std::make_shared<std::vector<char>>(count * size_of(type));
    return {bytes, bytes->data()};
  }
};

View view(const std::vector<float>& values, Index samples = 1, Index steps = 1) {
  if (values.empty()) return {};
  return dense_view(const_cast<float*>(values.data()), Type::kFloat32, samples, steps,
                    static_cast<Index>(values.size()) / samples / steps);
}

}  // namespace

Index Sample::Array::repeats() const {
  return product(sizes.begin(), sizes.end()) / static_cast<Index>(values.size());
}

Sample make_sample(const Request& request, const LayerShape& shape, Frames frames) {
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): a trial should repeat
  const auto draw = [&](bool present, const Sizes& sizes, Leading leading,
                        float bound = 1) -> Sample::Array {
    if (!present) return {};
    const int repeated = frames == Frames::kRepeated ? static_cast<int>(leading) : 0;
    std::vector<float> values(product(sizes.begin() + repeated, sizes.end()));
    for (float& value : values) {
      value = bound * static_cast<float>(static_cast<int>(random() % (2 * kLevels + 1)) - kLevels) /
              kLevels;
    }
    return {sizes, std::move(values)};
  };
  const auto series = [&](bool present, Index channels) {
    return draw(present, shape.with_grid({shape.batch, shape.steps, channels}),
                Leading::kSamplesAndSteps);
  };
  const auto state = [&](bool present) {
    return draw(present, shape.with_grid({shape.batch, shape.hidden}), Leading::kSamples);
  };
  const Index width = shape.inputs + shape.hidden;
  // Such weights keep the gates on their steep parts, where a fault shows.
  const float spread =
      std::exp2(std::round(1 - std::log2(static_cast<float>(width * shape.taps())) / 2));
  Sample sample{
      shape,
      series(true, shape.inputs),
      state(request.call.state),
      state(request.call.state),
      draw(true, shape.with_kernel({kColumns * shape.hidden, width}), Leading::kNone, spread),
      draw(request.call.bias, {kColumns * shape.hidden}, Leading::kNone),
      draw(request.peephole, {kernels::kPeepholes, shape.hidden}, Leading::kNone),
      state(shape.masks_h),
      series(request.trains, shape.hidden),
      state(request.trains),
      state(request.trains)};
  shape.clear_unread(sample.weight.values.data());
  if (shape.traits().carries_output) sample.c = sample.h;
  return sample;
}

Results reference_results(const Request& request, const Sample& s) {
  const Index batch = s.shape.batch;
  const Index steps = s.shape.steps;
  const auto backend = cpu::select_backend(s.shape, {}, {request.threads});
  const Plan plan = request.trains ? training_plan(s.shape, backend, Memory::kRecompute, 0)
                                   : inference_plan(s.shape, backend);
  Results results;
  auto& [y, h, c, dx, dh, dc, dweight, dbias, dpeephole] = results;
  y.resize(batch * steps * s.shape.state_size());
  h.resize(batch * s.shape.state_size());
  c.resize(h.size());
  std::vector<float> kept(batch * plan.kept_size());
  const InputViews inputs{view(s.x.values, batch, steps),
                          view(s.h.values, batch),
                          view(s.c.values, batch),
                          {view(s.weight.values), view(s.bias.values), view(s.peephole.values)},
                          view(s.mask.values, batch)};
  HeapHost host;
  run_forward(plan, inputs, {view(y, batch, steps), view(h, batch), view(c, batch)},
              view(kept, batch), host);
  if (!request.trains) return results;

  if (request.call.input_gradient) dx.resize(s.x.values.size());
  dh.resize(s.h.values.size());
  dc.resize(s.c.values.size());
  if (request.call.parameter_gradients) {
    dweight.resize(s.weight.values.size());
    dbias.resize(s.bias.values.size());
    dpeephole.resize(s.peephole.values.size());
  }
  run_backward(
      plan, inputs, view(y, batch, steps), view(kept, batch),
      {view(s.dy.values, batch, steps), view(s.dh.values, batch), view(s.dc.values, batch)},
      {view(dx, batch, steps),
       view(dh, batch),
       view(dc, batch),
       {view(dweight), view(dbias), view(dpeephole)}},
      host);
  return results;
}

}  // namespace torchmem::convlstm::cuda
