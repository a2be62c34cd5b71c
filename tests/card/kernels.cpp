// torchmem's own kernels. nvcc's host code launches them, and their bodies run here, one thread
// after another and last first.
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <c10/util/Type.h>

#include "card.h"
#include "core/kernels/gate_threads.h"

namespace {

using namespace torchmem::kernels;

template <class... T>
void reach(T*&... addresses) {
  ((addresses = static_cast<T*>(card::behind(addresses))), ...);
}

template <class Scalar, class State, int kWidth>
void reach_all(ForwardThread<Scalar, State, kWidth>& body) {
  reach(body.zx, body.zh, body.bias, body.peephole, body.c, body.h, body.tape);
}

template <class Scalar, class State, int kWidth>
void reach_all(BackwardThread<Scalar, State, kWidth>& body) {
  reach(body.tape, body.peephole, body.dy, body.dh, body.dc, body.dz);
}

template <class Body>
void add_body() {
  card::add_kernel(c10::demangle_type<Body>(), [](void** arguments, std::int64_t threads) {
    Body body = *static_cast<const Body*>(arguments[0]);
    reach_all(body);
    for (std::int64_t thread = threads - 1; thread >= 0; --thread) body(thread, threads);
  });
}

template <class Scalar, class State>
bool add_dtype() {
  add_body<ForwardThread<Scalar, State, 1>>();
  add_body<ForwardThread<Scalar, State, kVectorWidth<State>>>();
  add_body<BackwardThread<Scalar, State, 1>>();
  add_body<BackwardThread<Scalar, State, kVectorWidth<State>>>();
  return true;
}

const bool kAdded = add_dtype<float, float>() && add_dtype<double, double>() &&
                    add_dtype<c10::Half, float>() && add_dtype<c10::BFloat16, float>();

}  // namespace
