#include "convert.h"
#include "libtorch/train/trainer.h"

using namespace torchmem;
using namespace torchmem::r;

namespace {

at::Tensor array_on(SEXP array, at::Device device) {
  return Rf_isNull(array) ? at::Tensor() : borrow_array(array).to(device, at::kFloat).contiguous();
}

train::Scaling as_scaling(const Rcpp::List& scaling) {
  const auto part = [&](const char* name) {
    return borrow_array(field(scaling, name)).clone().view({-1, 1, 1});
  };
  return {part("centre"), part("scale")};
}

// From what native_network() in R makes.
train::Network as_network(const Rcpp::List& network) {
  const at::Device device(Rcpp::as<std::string>(field(network, "device")));
  const auto convert = [&](SEXP array) { return array_on(array, device); };
  const auto loss = Rcpp::as<std::string>(field(network, "loss"));
  return {as_stack(field(network, "stack"), convert),
          convert(field(network, "head_weight")),
          convert(field(network, "head_bias")),
          as_scaling(field(network, "x_scaling")),
          as_scaling(field(network, "y_scaling")),
          loss == "mse" ? train::Loss::kMse
                        : (loss == "mae" ? train::Loss::kMae : train::Loss::kCrossEntropy)};
}

Rcpp::List wrap_arrays(const std::vector<at::Tensor>& tensors) {
  Rcpp::List arrays;
  for (const at::Tensor& tensor : tensors) arrays.push_back(copy_to_array(tensor));
  return arrays;
}

train::Trainer& as_trainer(SEXP trainer) { return *Rcpp::XPtr<train::Trainer>(trainer); }

}  // namespace

// [[Rcpp::export(rng = false)]]
SEXP native_trainer(const Rcpp::List& network, const Rcpp::List& x, const Rcpp::List& y,
                    const Rcpp::List& optimizer, double batch_size, double learning_rate,
                    double clip_norm) {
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
    const train::Settings settings{static_cast<train::Index>(batch_size), learning_rate, clip_norm};
    // The pointer protects the arrays that the trainer borrows.
    const Rcpp::List borrowed = Rcpp::List::create(x, y);
    return Rcpp::XPtr<train::Trainer>(
        new train::Trainer(model, borrow_view(x), borrow_view(y), settings, resumed), true,
        R_NilValue, borrowed);
  });
}

// `rows` count from zero.
// [[Rcpp::export(rng = false)]]
double native_trainer_run(SEXP trainer, SEXP rows, bool learn) {
  return guarded([&] {
    return learn ? as_trainer(trainer).train(as_indices(rows), Rcpp::checkUserInterrupt)
                 : as_trainer(trainer).evaluate(as_indices(rows), Rcpp::checkUserInterrupt);
  });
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

// `never_seen` is (channel, height, width), of ones and zeros.
// [[Rcpp::export(rng = false)]]
Rcpp::NumericVector native_forecast(const Rcpp::List& network, const Rcpp::List& x, SEXP never_seen,
                                    double horizon) {
  return guarded([&] {
    const at::Tensor input = borrow_view(x);
    const at::Tensor mask = borrow_array(never_seen).to(at::kBool);
    Rcpp::NumericVector out = new_array({input.size(0), static_cast<train::Index>(horizon),
                                         mask.size(0), mask.size(1), mask.size(2)});
    train::forecast(as_network(network), input, mask, borrow_array(out), Rcpp::checkUserInterrupt);
    return out;
  });
}
