// The LSTM gate equations, written once for every backend.
//
// `Math` names a `Value` type with arithmetic operators (a number, a SIMD vector, a tensor) and
// gives its `sigmoid` and `tanh`.
#pragma once

#if defined(__CUDACC__)
#define TORCHMEM_GATE_FUNCTION __host__ __device__ __forceinline__
#else
#define TORCHMEM_GATE_FUNCTION [[gnu::always_inline]] inline
#endif

namespace torchmem::kernels {

// Input, forget, output and candidate gates, in the order of the weight's rows.
inline constexpr int kGates = 4;

// Backward needs five values for each hidden unit and pixel: i, f, o, g and the previous cell.
inline constexpr int kTapeValues = 5;

template <class Math>
struct Gates {
  typename Math::Value i, f, o, g;
};

// Gates i, f and o may also look at the cell, each through one weight for each hidden unit.
inline constexpr int kPeepholes = 3;

template <class Math>
struct Peepholes {
  typename Math::Value i, f, o;
};

template <class Math>
struct GateOutput {
  Gates<Math> gates;  // after their activations
  typename Math::Value c, h;
};

template <class Math>
struct GateGradient {
  Gates<Math> dz;  // with respect to the gates before their activations
  typename Math::Value dc_prev;
};

// `a` holds the activated gates.
template <class Math>
TORCHMEM_GATE_FUNCTION typename Math::Value next_cell(const Gates<Math>& a,
                                                      const typename Math::Value& c_prev) {
  return a.f * c_prev + a.i * a.g;
}

template <class Math>
TORCHMEM_GATE_FUNCTION typename Math::Value hidden_of(const typename Math::Value& o,
                                                      const typename Math::Value& c) {
  return o * Math::tanh(c);
}

// `p` is null for a layer without peepholes.
template <class Math>
TORCHMEM_GATE_FUNCTION GateOutput<Math> gate_forward(const Gates<Math>& z,
                                                     const typename Math::Value& c_prev,
                                                     const Peepholes<Math>* p) {
  Gates<Math> a{Math::sigmoid(p ? z.i + p->i * c_prev : z.i),
                Math::sigmoid(p ? z.f + p->f * c_prev : z.f), z.o, Math::tanh(z.g)};
  const typename Math::Value c = next_cell(a, c_prev);
  a.o = Math::sigmoid(p ? z.o + p->o * c : z.o);
  return {a, c, hidden_of<Math>(a.o, c)};
}

// `dh` and `dc` are the gradients of this step's h and c.
template <class Math>
TORCHMEM_GATE_FUNCTION GateGradient<Math> gate_backward(const Gates<Math>& a,
                                                        const typename Math::Value& c_prev,
                                                        const Peepholes<Math>* p,
                                                        const typename Math::Value& dh,
                                                        const typename Math::Value& dc) {
  using Value = typename Math::Value;
  const Value tanh_c = Math::tanh(next_cell(a, c_prev));
  const Value dz_o = dh * tanh_c * a.o * (1.0F - a.o);
  const Value dc_total = (p ? dc + dz_o * p->o : dc) + dh * a.o * (1.0F - tanh_c * tanh_c);
  const Gates<Math> dz{dc_total * a.g * a.i * (1.0F - a.i), dc_total * c_prev * a.f * (1.0F - a.f),
                       dz_o, dc_total * a.i * (1.0F - a.g * a.g)};
  const Value dc_prev = dc_total * a.f;
  return {dz, p ? dc_prev + dz.i * p->i + dz.f * p->f : dc_prev};
}

// One pixel's share of the peepholes' gradients.
template <class Math>
TORCHMEM_GATE_FUNCTION Peepholes<Math> peephole_gradient(const Gates<Math>& a,
                                                         const typename Math::Value& c_prev,
                                                         const Gates<Math>& dz) {
  return {dz.i * c_prev, dz.f * c_prev, dz.o * next_cell(a, c_prev)};
}

}  // namespace torchmem::kernels
