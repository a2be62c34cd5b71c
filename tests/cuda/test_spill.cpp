// Tensors on their way from the card to main memory, and on to the file.
#include "../cpp/checkpoints.h"
#include "../cpp/spilling.h"
#include "host.h"

TEST_CASE("a card spills to main memory, and main memory to the file, with the same bits") {
  const at::Tensor weight = at::randn({512, 512}).to(kGpu).requires_grad_();
  const at::Tensor expected = gradient_of(deep_loss(weight, 60), weight).cpu();
  for (const bool is_host_short : {false, true}) {
    const Bytes before = allocated();
    std::optional<Spilling> spilling(std::in_place, kGpu, 30 * kMiB);
    if (is_host_short) pool_of(at::kCPU).set_limit(before + 20 * kMiB);
    CHECK(gradient_of(deep_loss(weight, 60), weight).cpu().equal(expected));
    CHECK(Spilling::spilled(kGpu) >= 90 * kMiB);
    CHECK((Spilling::spilled(at::kCPU) > 0) == is_host_short);
    spilling.reset();
    CHECK(allocated() == before);
  }
}

TEST_CASE("a full card spills without a limit, and later steps are not refused") {
  const at::Tensor weight = at::randn({512, 512}).to(kGpu).requires_grad_();
  const Spilling spilling(kGpu, 100000 * kMiB);
  card::occupy(0, CardHost::stats().free - 40 * kMiB);
  gradient_of(deep_loss(weight, 60), weight);
  const std::int64_t retries = CardHost::stats().retries;
  CHECK(gradient_of(deep_loss(weight, 60), weight).defined());
  CHECK(CardHost::stats().retries == retries);
  CHECK(spilling.spilled(kGpu) >= 160 * kMiB);
  card::occupy(0, 0);
}

TEST_CASE("training on a card gives the same bits at any limit") {
  const unsigned seed = GENERATE(range(1U, 5U));
  CAPTURE(seed);
  const at::Tensor expected = trained_weights(kGpu, seed);
  for (const int limit : {8, 11}) CHECK(trained_weights(kGpu, seed, limit).equal(expected));
}

TEST_CASE("a learned loop has its weights fetched ahead, and the host never waits") {
  const Spilling spilling(kGpu, 40 * kMiB);
  const Bytes idle = CardHost::stats().allocated;
  std::vector<at::Tensor> weights;
  for (int i = 0; i < 60; ++i) weights.push_back(at::ones({kMiB / 4}, kGpu));
  const auto run = [&] {
    for (const at::Tensor& weight : weights) weight.sum();
    weights[0].max();
  };
  for (int pass = 0; pass < 4; ++pass) run();
  const card::Counts before = card::counts();
  const SpillTraffic earlier = Spilling::traffic(kGpu);
  run();
  CHECK(card::counts().synchronisations == before.synchronisations);
  CHECK(card::counts().delayed_copies >= before.delayed_copies + 20);
  CHECK(Spilling::traffic(kGpu).written <= 60 * kMiB);
  CHECK(Spilling::traffic(kGpu).fetched < earlier.fetched + 40 * kMiB);

  // By the time that one which is out is needed, its block is on the card.
  std::for_each(weights.begin(), std::find_if(weights.begin(), weights.end(), is_out),
                [](const at::Tensor& weight) { weight.sum(); });
  const Bytes present = kMiB * (60 - std::count_if(weights.begin(), weights.end(), is_out));
  CHECK(CardHost::stats().allocated >= idle + present + kMiB);
}

TEST_CASE("code that takes a pointer to a card's tensor gets it back, and it then stays") {
  Spilling spilling(kGpu, 40 * kMiB);
  const at::Tensor tensor = at::ones({kMiB / 4}, kGpu);
  spilling.spill_all();
  REQUIRE(is_out(tensor));
  CHECK_THROWS_WITH(tensor.const_data_ptr<float>(), Contains("not allocated"));
  for (const float value : {2.0F, 3.0F}) {
    auto* const values = static_cast<float*>(card::behind(tensor.data_ptr(), 0));
    spilling.spill_all();
    REQUIRE_FALSE(is_out(tensor));
    values[0] = value;
    CHECK(tensor.sum().item<float>() == kMiB / 4 - 1 + value);
    spilling.spill_all();
    CHECK(is_out(tensor));
    CHECK(tensor.max().item<float>() == value);
  }
}

TEST_CASE("the ConvLSTM's tape leaves the card, on both of its paths") {
  using torchmem::convlstm::GpuPath;
  cases::Case c{2, 3, 2, {4, 4, 4}, {12, 12}};
  cases::Problem problem = cases::make_problem(c, at::device(kGpu));
  problem.stack.options.gpu = GENERATE(GpuPath::kCudnn, GpuPath::kFused);
  const at::Tensor expected = gradient_of(cases::run_core(problem).back().sum(), problem.x).cpu();
  Spilling spilling(kGpu, 100 * kMiB);
  const at::Tensor loss = cases::run_core(problem).back().sum();
  const Bytes held = CardHost::stats().allocated;
  spilling.spill_all();
  CHECK(CardHost::stats().allocated < held - 40 * kKiB);
  CHECK(gradient_of(loss, problem.x).cpu().equal(expected));
}

TEST_CASE("a checkpoint is replayed on the card's own thread") {
  const at::Tensor weight = at::randn({64, 64}).to(kGpu).requires_grad_();
  const at::Tensor expected = gradient_of(deep_loss(weight, 5), weight);
  const Bytes before = CardHost::stats().allocated;
  const at::Tensor loss = checkpointed([&] { return deep_loss(weight, 5); });
  CHECK(CardHost::stats().allocated - before < 4 * kKiB);
  CHECK(gradient_of(loss, weight).cpu().equal(expected.cpu()));
}
