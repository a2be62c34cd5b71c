#include "reference.h"

#include <cmath>
#include <numeric>

namespace reference {
namespace {

using Values = std::vector<double>;

namespace kernels = torchmem::kernels;

// A function's value, and its slope there.
struct Activated {
  double value, slope;
};

Activated activate(int kind, double z) {
  if (kind == kernels::kRelu) return {std::max(z, 0.0), z > 0 ? 1.0 : 0.0};
  return {std::tanh(z), 1 / (std::cosh(z) * std::cosh(z))};
}

Activated gate(int kind, double z) {
  if (kind == kernels::kSigmoid) return {1 / (1 + std::exp(-z)), 1 / (2 + 2 * std::cosh(z))};
  const double slope = kind == kernels::kKeras2HardSigmoid ? 0.2 : 1.0 / 6;
  return {std::clamp(slope * z + 0.5, 0.0, 1.0), std::abs(slope * z) < 0.5 ? slope : 0};
}

// The pixel that each tap of each pixel reads, or -1 in the padding of zeros.
std::vector<Index> find_sources(const LayerShape& shape) {
  std::vector<Index> sources;
  for (Index pixel = 0; pixel < shape.pixels(); ++pixel) {
    for (Index tap = 0; tap < shape.taps(); ++tap) {
      Index source = 0, stride = 1, cell = pixel, k = tap;
      bool inside = true;
      for (auto axis = shape.axes.rbegin(); axis != shape.axes.rend(); ++axis) {
        Index at = cell % axis->size + k % axis->kernel * axis->dilation -
                   axis->dilation * (axis->kernel - 1) / 2;
        if (axis->circular) at = (at % axis->size + axis->size) % axis->size;
        inside = inside && at >= 0 && at < axis->size;
        source += at * stride;
        stride *= axis->size;
        cell /= axis->size;
        k /= axis->kernel;
      }
      sources.push_back(inside ? source : -1);
    }
  }
  return sources;
}

class Layer {
 public:
  Layer(const LayerShape& shape, const Inputs<double>& in, const Outputs<double>& upstream)
      : shape_(shape), in_(in), upstream_(upstream) {
    const Index states = shape.batch * state_;
    result.outputs = {Values(states * shape.steps), Values(states), Values(states)};
    result.gradients = {Values(in.x.size()),    Values(in.h.size()),
                        Values(in.c.size()),    Values(in.weight.size()),
                        Values(in.bias.size()), Values(in.peephole.size())};
    for (Index sample = 0; sample < shape.batch; ++sample) {
      const std::vector<Step> steps = forward(sample);
      if (!upstream.y.empty()) backward(sample, steps);
    }
  }

  Result<double> result;

 private:
  struct Step {
    Values xh;  // x, then the masked h before
    Values z;   // the convolution's sums
    Values c_before;
  };

  struct LstmUnit {
    Activated i, f, o, g, squashed;
    double c;
  };

  LstmUnit lstm_unit(const Step& s, Index n) const {
    const auto [kind, activation, gates] = shape_.cell;
    const double before = s.c_before[n];
    const Activated i = gate(gates, s.z[n] + peephole(0, n) * before);
    const Activated f = gate(gates, s.z[state_ + n] + peephole(1, n) * before);
    const Activated g = activate(activation, s.z[3 * state_ + n]);
    const double c = f.value * before + i.value * g.value;
    return {i, f, gate(gates, s.z[2 * state_ + n] + peephole(2, n) * c), g, activate(activation, c),
            c};
  }

  struct GruUnit {
    Activated r, z, n;
  };

  GruUnit gru_unit(const Step& s, Index n) const {
    const auto [kind, activation, gates] = shape_.cell;
    const Activated r = gate(gates, s.z[state_ + n]);
    return {r, gate(gates, s.z[2 * state_ + n]),
            activate(activation, s.z[n] + r.value * s.z[3 * state_ + n])};
  }

  // These two write one unit's part of `dz`, and return the gradient of the state before.
  double lstm_backward(const Step& s, Index n, double dh, double dc, Values& dz) {
    const auto [i, f, o, g, squashed, c] = lstm_unit(s, n);
    double &di = dz[n], &df = dz[state_ + n], &d_o = dz[2 * state_ + n];
    d_o = dh * squashed.value * o.slope;
    dc += dh * o.value * squashed.slope + d_o * peephole(2, n);
    di = dc * g.value * i.slope;
    df = dc * s.c_before[n] * f.slope;
    dz[3 * state_ + n] = dc * i.value * g.slope;
    if (Values& d = result.gradients.peephole; !d.empty()) {
      d[n / pixels_] += di * s.c_before[n];
      d[shape_.hidden + n / pixels_] += df * s.c_before[n];
      d[2 * shape_.hidden + n / pixels_] += d_o * c;
    }
    return dc * f.value + di * peephole(0, n) + df * peephole(1, n);
  }

  double gru_backward(const Step& s, Index n, double dh, Values& dz) const {
    const GruUnit unit = gru_unit(s, n);
    const double dn = dh * (1 - unit.z.value) * unit.n.slope;
    dz[state_ + n] = dn * s.z[3 * state_ + n] * unit.r.slope;
    dz[2 * state_ + n] = dh * (s.c_before[n] - unit.n.value) * unit.z.slope;
    dz[n] = dn;
    dz[3 * state_ + n] = dn * unit.r.value;
    return dh * unit.z.value;
  }

  Values masked(Values h, Index sample) const {
    for (Index n = 0; n < state_ && !in_.mask.empty(); ++n) h[n] *= in_.mask[sample * state_ + n];
    return h;
  }

  Values frame(const Values& all, Index index, Index size) const {
    return all.empty() ? Values(size) : Values(&all[index * size], &all[index * size] + size);
  }

  void put(const Values& frame, Values& all, Index index) const {
    if (!all.empty()) std::copy(frame.begin(), frame.end(), &all[index * frame.size()]);
  }

  double peephole(Index row, Index i) const {
    return in_.peephole.empty() ? 0 : in_.peephole[row * shape_.hidden + i / pixels_];
  }

  // Calls visit(column, row) for each tap of each channel of `xh`. The row has what that tap reads
  // for each pixel, and the column is its place in a filter.
  template <class Visit>
  void for_each_tap(const Values& xh, const Visit& visit) const {
    Values row(pixels_);
    for (Index column = 0; column < columns_; ++column) {
      for (Index pixel = 0; pixel < pixels_; ++pixel) {
        const Index from = source(column, pixel);
        row[pixel] = from < 0 ? 0 : xh[from];
      }
      visit(column, row);
    }
  }

  // An index in xh, or -1.
  Index source(Index column, Index pixel) const {
    const Index cell = sources_[pixel * taps_ + column % taps_];
    return cell < 0 ? cell : column / taps_ * pixels_ + cell;
  }

  std::vector<Step> forward(Index sample) {
    std::vector<Step> steps;
    Values h = frame(in_.h, sample, state_);
    Values c = frame(in_.c, sample, state_);
    for (Index t = 0; t < shape_.length(sample); ++t) {
      Values xh = frame(in_.x, sample * shape_.steps + t, input_);
      for (const double value : masked(h, sample)) xh.push_back(value);
      Values z(4 * state_);
      for (Index i = 0; i < 4 * state_ && !in_.bias.empty(); ++i) z[i] = in_.bias[i / pixels_];
      for_each_tap(xh, [&](Index column, const Values& row) {
        for (Index filter = 0; filter < 4 * shape_.hidden; ++filter) {
          const double weight = in_.weight[filter * columns_ + column];
          double* const plane = &z[filter * pixels_];
          for (std::size_t pixel = 0; pixel < row.size(); ++pixel)
            plane[pixel] += weight * row[pixel];
        }
      });

      const Step& step = steps.emplace_back(Step{xh, z, c});
      for (Index n = 0; n < state_; ++n) {
        if (is_gru_) {
          const GruUnit unit = gru_unit(step, n);
          h[n] = c[n] = unit.n.value + unit.z.value * (c[n] - unit.n.value);
        } else {
          const LstmUnit unit = lstm_unit(step, n);
          c[n] = unit.c;
          h[n] = unit.o.value * unit.squashed.value;
        }
      }
      put(h, result.outputs.y, sample * shape_.steps + t);
    }
    put(h, result.outputs.h, sample);
    put(c, result.outputs.c, sample);
    return steps;
  }

  void backward(Index sample, const std::vector<Step>& steps) {
    Inputs<double>& d = result.gradients;
    Values dh = frame(upstream_.h, sample, state_);
    Values dc = frame(upstream_.c, sample, state_);
    for (Index t = shape_.length(sample) - 1; t >= 0; --t) {
      const Step& s = steps[t];
      const Values dy = frame(upstream_.y, sample * shape_.steps + t, state_);
      Values dz(4 * state_);
      for (Index n = 0; n < state_; ++n) {
        dc[n] = is_gru_ ? gru_backward(s, n, dh[n] + dy[n] + dc[n], dz)
                        : lstm_backward(s, n, dh[n] + dy[n], dc[n], dz);
      }
      for (Index i = 0; i < 4 * state_ && !d.bias.empty(); ++i) d.bias[i / pixels_] += dz[i];

      Values dxh(input_ + state_);
      for_each_tap(s.xh, [&](Index column, const Values& row) {
        Values drow(pixels_);
        for (Index filter = 0; filter < 4 * shape_.hidden; ++filter) {
          const double weight = in_.weight[filter * columns_ + column];
          const double* const plane = &dz[filter * pixels_];
          d.weight[filter * columns_ + column] +=
              std::transform_reduce(row.data(), row.data() + pixels_, plane, 0.0);
          for (std::size_t pixel = 0; pixel < row.size(); ++pixel)
            drow[pixel] += weight * plane[pixel];
        }
        for (Index pixel = 0; pixel < pixels_; ++pixel) {
          if (const Index to = source(column, pixel); to >= 0) dxh[to] += drow[pixel];
        }
      });
      put({dxh.begin(), dxh.begin() + input_}, d.x, sample * shape_.steps + t);
      dh = masked({dxh.begin() + input_, dxh.end()}, sample);
    }
    put(dh, d.h, sample);
    put(dc, d.c, sample);
  }

  const LayerShape& shape_;
  const Inputs<double>& in_;
  const Outputs<double>& upstream_;
  const bool is_gru_ = shape_.cell.kind == 1;
  const Index pixels_ = shape_.pixels();
  const Index taps_ = shape_.taps();
  const Index columns_ = (shape_.inputs + shape_.hidden) * taps_;
  const Index input_ = shape_.inputs * pixels_;
  const Index state_ = shape_.hidden * pixels_;
  const std::vector<Index> sources_ = find_sources(shape_);
};

}  // namespace

Result<double> run(const LayerShape& shape, const Inputs<double>& inputs,
                   const Outputs<double>& upstream) {
  return Layer(shape, inputs, upstream).result;
}

}  // namespace reference
