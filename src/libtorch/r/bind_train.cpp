#include <map>

#include "libtorch/r/convert.h"
#include "libtorch/train/trainer.h"

using namespace torchmem;
using namespace torchmem::r;

namespace {

// Rcpp's own check would turn the error of setTimeLimit() into an interrupt.
void check_interrupt() {
  Rcpp::unwindProtect([] {
    R_CheckUserInterrupt();
    return R_NilValue;
  });
}

at::Tensor array_on(SEXP array, at::Device device) {
  return Rf_isNull(array) ? at::Tensor() : train::upload(borrow_array(array), device);
}

// From what new_source() in R makes, or NULL.
train::Source as_source(SEXP source) {
  if (Rf_isNull(source)) return {};
  const auto per_channel = [&](const char* name) {
    return borrow_array(field(source, name)).view({-1, 1, 1});
  };
  return {borrow_view(source), per_channel("centre"), per_channel("scale")};
}

train::Inputs as_inputs(const Rcpp::List& samples) {
  train::Inputs inputs{as_source(field(samples, "x")), {}};
  for (SEXP source : Rcpp::List(field(samples, "known"))) inputs.known.push_back(as_source(source));
  return inputs;
}

// From what native_network() in R makes.
train::Network as_network(const Rcpp::List& network) {
  using train::Loss;
  const std::map<std::string, Loss> losses{{"mse", Loss::kMse},
                                           {"mae", Loss::kMae},
                                           {"cross_entropy", Loss::kCrossEntropy},
                                           {"pinball", Loss::kPinball}};
  const at::Device device(Rcpp::as<std::string>(field(network, "device")));
  const auto convert = [&](SEXP array) { return array_on(array, device); };
  return {as_stack(field(network, "stack"), convert),
          convert(field(network, "head_weight")),
          convert(field(network, "head_bias")),
          losses.at(Rcpp::as<std::string>(field(network, "loss"))),
          convert(field(network, "levels")).view({-1, 1, 1, 1}),
          Rcpp::as<int>(field(network, "median")),
          Rcpp::as<int>(field(network, "patch")),
          Rcpp::as<bool>(field(network, "residual")),
          Rcpp::as<bool>(field(network, "carries")),
          {convert(field(network, "gain")), convert(field(network, "offset"))}};
}

Rcpp::List wrap_arrays(const std::vector<at::Tensor>& tensors) {
  Rcpp::List arrays;
  for (const at::Tensor& tensor : tensors) arrays.push_back(copy_to_array(tensor));
  return arrays;
}

train::Trainer& as_trainer(SEXP trainer) { return *Rcpp::XPtr<train::Trainer>(trainer); }

}  // namespace

// [[Rcpp::export(rng = false)]]
SEXP native_trainer(const Rcpp::List& network, const Rcpp::List& samples,
                    const Rcpp::List& optimizer) {
  return guarded([&] {
    const train::Network model = as_network(network);
    train::Checkpoint resumed;
    if (optimizer.size() > 0) {
      for (SEXP array : Rcpp::List(field(optimizer, "mean"))) {
        resumed.mean.push_back(array_on(array, model.device()));
      }
      for (SEXP array : Rcpp::List(field(optimizer, "variance"))) {
        resumed.variance.push_back(array_on(array, model.device()));
      }
      resumed.step = Rcpp::as<double>(field(optimizer, "step"));
    }
    const train::Targets targets{as_source(field(samples, "y")),
                                 as_source(field(samples, "weights"))};
    // The pointer protects the arrays that the trainer borrows.
    return Rcpp::XPtr<train::Trainer>(
        new train::Trainer(model, as_inputs(samples), targets, resumed), true, R_NilValue, samples);
  });
}

// `rows` count from zero, here and below.
// [[Rcpp::export(rng = false)]]
double native_trainer_evaluate(SEXP trainer, SEXP rows, int piece) {
  return guarded(
      [&] { return as_trainer(trainer).evaluate({as_indices(rows), piece, {}}, check_interrupt); });
}

// [[Rcpp::export(rng = false)]]
double native_trainer_differentiate(SEXP trainer, SEXP rows, int piece, SEXP teaching,
                                    double total_weight) {
  return guarded([&] {
    const train::Batch batch{as_indices(rows), piece,
                             Rf_isNull(teaching) ? at::Tensor() : borrow_array(teaching)};
    return as_trainer(trainer).differentiate(batch, total_weight, check_interrupt);
  });
}

// [[Rcpp::export(rng = false)]]
void native_trainer_update(SEXP trainer, double learning_rate, double clip_norm) {
  guarded([&] { as_trainer(trainer).update(learning_rate, clip_norm); });
}

// [[Rcpp::export(rng = false)]]
bool native_trainer_is_finite(SEXP trainer) {
  return guarded([&] { return as_trainer(trainer).is_finite(); });
}

// [[Rcpp::export(rng = false)]]
void native_trainer_keep(SEXP trainer) {
  guarded([&] { as_trainer(trainer).keep(); });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_trainer_kept(SEXP trainer) {
  return guarded([&] {
    const train::Checkpoint& kept = as_trainer(trainer).kept();
    return Rcpp::List::create(Rcpp::Named("weights") = wrap_arrays(kept.weights),
                              Rcpp::Named("mean") = wrap_arrays(kept.mean),
                              Rcpp::Named("variance") = wrap_arrays(kept.variance),
                              Rcpp::Named("step") = kept.step);
  });
}

// [[Rcpp::export(rng = false)]]
void native_trainer_free(SEXP trainer) { Rcpp::XPtr<train::Trainer>(trainer).release(); }

// `sizes` are those of the result.
// [[Rcpp::export(rng = false)]]
Rcpp::NumericVector native_forecast(const Rcpp::List& network, const Rcpp::List& samples,
                                    SEXP sizes, int piece) {
  return guarded([&] {
    Rcpp::NumericVector out = new_array(as_indices(sizes));
    train::forecast(as_network(network), as_inputs(samples), piece, borrow_array(out),
                    check_interrupt);
    return out;
  });
}
