// Saved tensors on their way from the card to main memory, and on to the file.
#include "../cpp/checkpoints.h"
#include "../cpp/spilling.h"
#include "host.h"

TEST_CASE("a card spills to main memory, and main memory to the file, with the same bits") {
  const at::Tensor weight = at::randn({512, 512}).to(kGpu).requires_grad_();
  const at::Tensor expected = gradient_of(deep_loss(weight, 60), weight).cpu();
  for (const bool is_host_short : {false, true}) {
    const Bytes before = allocated();
    const Spilling spilling(kGpu, 30 * kMiB);
    if (is_host_short) pool_of(at::kCPU).set_limit(before + 20 * kMiB);
    CHECK(gradient_of(deep_loss(weight, 60), weight).cpu().equal(expected));
    CHECK(spilling.spilled(kGpu) >= 90 * kMiB);
    CHECK((spilling.spilled(at::kCPU) > 0) == is_host_short);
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

TEST_CASE("a checkpoint is replayed on the card's own thread") {
  const at::Tensor weight = at::randn({64, 64}).to(kGpu).requires_grad_();
  const at::Tensor expected = gradient_of(deep_loss(weight, 5), weight);
  const Bytes before = CardHost::stats().allocated;
  const at::Tensor loss = checkpointed([&] { return deep_loss(weight, 5); });
  CHECK(CardHost::stats().allocated - before < 4 * kKiB);
  CHECK(gradient_of(loss, weight).cpu().equal(expected.cpu()));
}
