// Fits between R and either host. The values come from R/fit-train-engine.R.
#pragma once

#include "core/fit/trainer.h"
#include "r/stack_values.h"

namespace torchmem::r {

// A double array's own memory, or an absent array for NULL.
fit::Array borrow_array(SEXP array);

// From what new_source() in R makes, and from a list of them.
fit::Source read_source(SEXP source);
fit::Inputs read_inputs(const Rcpp::List& samples);

// Rcpp's own check would turn the error of setTimeLimit() into an interrupt.
void check_interrupt();

class FitEngine {
 public:
  virtual ~FitEngine() = default;
  virtual std::unique_ptr<fit::Trainer> trainer(const Rcpp::List& network, fit::Inputs inputs,
                                                fit::Targets targets,
                                                const fit::Moments<fit::Array>& resumed) const = 0;
  virtual void forecast(const Rcpp::List& network, const fit::Inputs& inputs, fit::Index piece,
                        const fit::Array& out) const = 0;
  // On torch_tensors, around the layers of a module.
  virtual Rcpp::RObject roll_out(const Rcpp::List& rollout, const Rcpp::Function& read, SEXP x,
                                 const Rcpp::List& known, fit::Index horizon) const = 0;
};

// Each library defines this for its own host, as a TensorFitEngine.
const FitEngine& fit_engine();

// With the host's own conversions.
template <class Tensor, auto as_tensor, auto wrap_tensor, auto as_stack>
class TensorFitEngine final : public FitEngine {
 public:
  std::unique_ptr<fit::Trainer> trainer(const Rcpp::List& network, fit::Inputs inputs,
                                        fit::Targets targets,
                                        const fit::Moments<fit::Array>& resumed) const override {
    return std::make_unique<fit::TensorTrainer<Tensor>>(read_network(network), std::move(inputs),
                                                        std::move(targets), resumed);
  }

  void forecast(const Rcpp::List& network, const fit::Inputs& inputs, fit::Index piece,
                const fit::Array& out) const override {
    read_network(network).forecast(inputs, piece, out, check_interrupt);
  }

  Rcpp::RObject roll_out(const Rcpp::List& rollout, const Rcpp::Function& read, SEXP x,
                         const Rcpp::List& known, fit::Index horizon) const override {
    const auto read_steps = [&](const Tensor& steps, bool continues) {
      // An alias outlives the R object that it comes from.
      const Rcpp::RObject result = read(wrap_tensor(steps), continues);
      return as_tensor(result).alias();
    };
    std::vector<Tensor> tensors;
    for (SEXP each : known) tensors.push_back(as_tensor(each));
    return wrap_tensor(fit::roll_out<Tensor>(read_rollout(rollout, as_tensor), read_steps,
                                             as_tensor(x), tensors, horizon));
  }

 private:
  template <class Convert>
  static fit::Rollout<Tensor> read_rollout(const Rcpp::List& rollout, const Convert& convert) {
    return {fit::loss_named(get<std::string>(rollout, "loss")),
            get<int>(rollout, "levels"),
            get<int>(rollout, "median"),
            get<int>(rollout, "patch"),
            get<bool>(rollout, "residual"),
            get<bool>(rollout, "carries"),
            get<bool>(rollout, "pooled"),
            convert(field(rollout, "gain")),
            convert(field(rollout, "offset")),
            convert(field(rollout, "unseen")),
            convert(field(rollout, "damping")),
            convert(field(rollout, "trust"))};
  }

  static fit::Network<Tensor> read_network(const Rcpp::List& network) {
    const auto device = get<std::string>(network, "device");
    const auto upload = [&](SEXP array) {
      return fit::upload<Tensor>(borrow_array(array), device);
    };
    return {device, as_stack(field(network, "stack"), upload),
            upload(field(network, "head_weight")), upload(field(network, "head_bias")),
            read_rollout(field(network, "rollout"), upload)};
  }
};

}  // namespace torchmem::r
