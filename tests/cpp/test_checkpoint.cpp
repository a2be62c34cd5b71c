#include <ATen/CPUGeneratorImpl.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rrelu.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/zeros.h>

#include "checkpoints.h"
#include "spilling.h"

using namespace torchmem::memory;
using Catch::Matchers::Contains;

namespace {

using Function = std::function<at::Tensor(const at::Tensor&)>;

at::Tensor new_weight(int side = 16) { return at::randn({side, side}).requires_grad_(); }

// The output, its gradient from a retained graph and again, and the next random number.
at::Tensor results_of(const Function& block, bool is_checkpointed) {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  generator.set_current_seed(1);
  const at::Tensor weight = new_weight();
  const at::Tensor x = weight * 2;
  const at::Tensor out = is_checkpointed ? checkpointed([&] { return block(x); }) : block(x);
  const at::Tensor loss = out.to(at::kFloat).sin().sum() + x.sum();
  const at::Tensor once = gradient_of(loss, weight, true);
  return at::cat({out.flatten().to(at::kFloat), once.flatten(), gradient_of(loss, weight).flatten(),
                  at::randn({1})});
}

bool is_as_bare(const Function& block) {
  return results_of(block, true).equal(results_of(block, false));
}

// What is allocated once `loss` has been made, and at the peak of its backward pass.
std::pair<Bytes, Bytes> memory_of(const Function& loss, const at::Tensor& weight) {
  const Bytes before = allocated();
  const at::Tensor made = loss(weight);
  const Bytes kept = allocated() - before;
  Manager::PeakWatch watch(manager(), pool_of(at::kCPU));
  gradient_of(made, weight);
  return {kept, watch.take() - before};
}

}  // namespace

TEST_CASE("a checkpoint gives the bare block's bits") {
  const std::map<std::string, Function> blocks{
      {"views", [](const auto& x) { return (x.exp().t()[3] * x.tanh().split(4)[1]).cos(); }},
      {"random", [](const auto& x) { return at::dropout(x.exp(), 0.5, true) * at::randn({16}); }},
      {"saved early", [](const auto& x) { return at::rrelu(x.sin(), 0.1, 0.9, true).exp(); }},
      {"input in place", [](const auto& x) { return x.mul_(x.exp().detach()).sin() + 1; }},
      {"slices in place",
       [](const auto& x) {
         const at::Tensor y = x + 1;
         const at::Tensor before = (y + y).sin();
         y[2].copy_(x[5].exp());
         return before * y.unsqueeze_(0).cos();
       }},
      {"masks", [](const auto& x) { return x.exp().index({x.sin() > 0}).sqrt(); }},
      {"complex",
       [](const auto& x) {
         return x.to(at::kComplexFloat).mul(c10::complex(1., 2.)).conj().square().abs();
       }},
      {"sparse", [](const auto& x) { return x.detach().relu().to_sparse().mm(x.sin()).tanh(); }},
      {"attention",
       [](const auto& x) {
         const at::Tensor q = x.sin().view({1, 2, 8, 16});
         return at::scaled_dot_product_attention(q, q, q);
       }},
      {"lstm",
       [](const auto& x) {
         const at::Tensor state = at::zeros({1, 4, 4});
         const at::Tensor weight = x.sin().slice(1, 0, 4).contiguous();
         return std::get<0>(at::lstm(x.view({16, 4, 4}), {state, state}, {weight, weight}, false, 1,
                                     0, true, false, false));
       }},
      {"autocast",
       [](const auto& x) {
         at::autocast::set_autocast_enabled(at::kCPU, true);
         const at::Tensor y = x.mm(x).tanh().mm(x);
         at::autocast::set_autocast_enabled(at::kCPU, false);
         return y;
       }},
      {"raw writes",
       [](const auto& x) {
         const at::Tensor scale = at::zeros({16});
         const at::Tensor early = (x + scale).sin();
         scale.data_ptr<float>()[3] = 5;
         return (early * (scale + 1)).exp() * scale;
       }},
      {"borrowed memory",
       [](const auto& x) {
         std::vector<float> numbers(40000, 2);
         const at::Tensor y = (x * at::from_blob(numbers.data(), {40000}).clone()[7]).sin();
         std::fill(numbers.begin(), numbers.end(), 0);
         return y;
       }},
      {"a gradient inside",
       [](const auto& x) {
         return torch::autograd::grad({x.sin().exp().sum()}, {x}, {}, true, true)[0].tanh();
       }},
      {"nested", [](const auto& x) {
         const at::Tensor a = checkpointed([&] { return at::dropout(x.exp(), 0.5, true).sin(); });
         return checkpointed([&] { return checkpointed([&] { return (a * x).cos(); }) * a; }).sin();
       }}};
  for (const auto& [name, block] : blocks) {
    INFO(name);
    CHECK(is_as_bare(block));
  }
}

TEST_CASE("batch norm updates its statistics once, however large they are") {
  for (const int features : {16, 20000}) {
    const at::Tensor weight = at::randn({4, features}).requires_grad_();
    const auto run = [&](bool is_checkpointed) {
      const at::Tensor mean = at::zeros({features});
      const auto block = [&] {
        return at::batch_norm(weight.sin(), {}, {}, mean, at::ones({features}), true, 0.1, 1e-5,
                              false)
            .exp();
      };
      const at::Tensor out = is_checkpointed ? checkpointed(block) : block();
      return gradient_of(out.sum(), weight) + mean;
    };
    CHECK(run(true).equal(run(false)));
  }
}

TEST_CASE("a checkpoint keeps only its inputs, and nested ones replay a part at a time") {
  constexpr Bytes kTensor = 256 * 256 * 4;
  const at::Tensor weight = new_weight(256);
  const auto chain = [](bool is_nested) {
    return [=](at::Tensor x) {
      const auto link = [&] { return x.sin().cos().sin().cos().sin().cos().sin().cos(); };
      return checkpointed([&] {
        for (int i = 0; i < 8; ++i) x = is_nested ? checkpointed(link) : link();
        return x.sum();
      });
    };
  };
  const auto [kept, flat_peak] = memory_of(chain(false), weight);
  CHECK(kept < kKiB);
  CHECK(flat_peak >= 63 * kTensor);
  CHECK(memory_of(chain(true), weight).second <= 18 * kTensor);
  CHECK(gradient_of(chain(true)(weight), weight).equal(gradient_of(chain(false)(weight), weight)));
}

TEST_CASE("a checkpoint drops the ConvLSTM's tape") {
  const cases::Case c{4, 8, 2, {8, 8}, {16, 16}};
  const cases::Problem problem = cases::make_problem(c, at::kFloat);
  const Function bare = [&](const at::Tensor&) { return cases::run_core(problem).back().sum(); };
  const Function wrapped = [&](const at::Tensor& x) {
    return checkpointed([&] { return bare(x); });
  };
  CHECK(gradient_of(wrapped(problem.x), problem.x).equal(gradient_of(bare(problem.x), problem.x)));
  CHECK(20 * memory_of(wrapped, problem.x).first < memory_of(bare, problem.x).first);
}

TEST_CASE("a checkpoint's inputs spill") {
  const at::Tensor weight = new_weight(256);
  const auto gradient = [&] {
    at::Tensor x = weight;
    for (int i = 0; i < 40; ++i) x = checkpointed([&] { return (x + weight).tanh().sin(); });
    return gradient_of(x.sum(), weight);
  };
  const at::Tensor expected = gradient();
  const Spilling spilling(at::kCPU, 4 * kMiB);
  CHECK(gradient().equal(expected));
}

TEST_CASE("a leaf of any size may change before backward, by any means") {
  for (const int side : {16, 300}) {
    const auto gradient = [&](bool is_checkpointed) {
      const at::Tensor x = at::ones({side, side}).requires_grad_();
      const at::Tensor weight = (at::ones({side, side}) / side).requires_grad_();
      const at::Tensor buffer = at::ones({side, side});
      const auto block = [&] { return (x.mm(weight.t()) * buffer.clone()).sin(); };
      const at::Tensor out = is_checkpointed ? checkpointed(block) : block();
      buffer.add_(1);
      weight.variable_data().mul_(3);
      return gradient_of(out.sum(), x);
    };
    CHECK(gradient(true).equal(gradient(false)));
  }
}

TEST_CASE("changing in place any other tensor that a replay needs is an error") {
  const at::Tensor weight = new_weight();
  at::Tensor input;
  const auto run = [&] {
    input = weight * 2;
    return checkpointed([&] { return (input + 1).exp(); });
  };
  const at::Tensor unseen = run().sum();
  input.variable_data().add_(1);
  CHECK_THROWS_WITH(gradient_of(unseen, weight), Contains("modified by an inplace"));
  const at::Tensor loss = run().sum();
  input.add_(1);
  CHECK_THROWS_WITH(gradient_of(loss, weight), Contains("modified by an inplace"));
  CHECK_THROWS_WITH(gradient_of(run().add_(1).sum(), weight), Contains("by an inplace"));
}

TEST_CASE("an operation that fails inside a checkpoint leaves the rest of it right") {
  CHECK(is_as_bare([](const at::Tensor& x) {
    const at::Tensor y = x.exp();
    CHECK_THROWS(y.mm(at::ones({3, 3})));
    return y.sin();
  }));
}
