offloaded <- function(optimizer) function(params, ...) optim_offload(optimizer, params, ...)

small_model <- function(device = "cpu") {
  torch::local_torch_manual_seed(1)
  torch::nn_sequential(torch::nn_linear(5, 7), torch::nn_tanh(), torch::nn_linear(7, 1))$to(device = device)
}

small_loss <- function(model) {
  x <- torch::torch_linspace(-1, 1, 20, device = model$parameters[[1]]$device)$view(c(4, 5))
  (model(x) - 1)$square()$mean()
}

take_steps <- function(model, optimizer, steps = 3, scheduler = NULL) {
  for (step in seq_len(steps)) {
    optimizer$zero_grad()
    small_loss(model)$backward()
    torch::nn_utils_clip_grad_norm_(model$parameters, 0.5)
    optimizer$step()
    if (!is.null(scheduler)) scheduler$step()
  }
  lapply(model$parameters, tensor_values)
}

test_that("it trains as the optimizer itself does, with groups, a scheduler, clipping and frozen weights", {
  skip_without_torch()
  for (device in test_devices) {
    for (optimizer in list(torch::optim_adamw, torch::optim_rmsprop, torch::optim_ignite_adam)) {
      train <- function(make) {
        model <- small_model(device)
        model$parameters[[2]]$requires_grad_(FALSE)
        own <- make(list(list(params = model$parameters[1:2], lr = 0.3), list(params = model$parameters[3])), lr = 0.1)
        own$add_param_group(list(params = model$parameters[4], lr = 0.2))
        take_steps(model, own, scheduler = torch::lr_step(own, 1, 0.5))
      }
      expect_equal(train(offloaded(optimizer)), train(optimizer), tolerance = 1e-6)
    }
  }
})

test_that("a closure sees the weights that L-BFGS is trying", {
  skip_without_torch()
  train <- function(make) {
    model <- small_model()
    optimizer <- make(model$parameters, max_iter = 4, line_search_fn = "strong_wolfe")
    optimizer$step(function() {
      optimizer$zero_grad()
      loss <- small_loss(model)
      loss$backward()
      loss
    })
    lapply(model$parameters, tensor_values)
  }
  expect_identical(train(offloaded(torch::optim_lbfgs)), train(torch::optim_lbfgs))
})

test_that("state dicts pass in both directions, and weights may be loaded later", {
  skip_without_torch()
  for (optimizer in list(torch::optim_adam, torch::optim_ignite_adam)) {
    model <- small_model()
    expected <- take_steps(model, optimizer(model$parameters, lr = 0.1), 6)
    for (makers in list(c(optimizer, offloaded(optimizer)), c(offloaded(optimizer), optimizer))) {
      model <- small_model()
      first <- makers[[1]](model$parameters, lr = 0.1)
      take_steps(model, first)
      resumed <- small_model()
      second <- makers[[2]](resumed$parameters)
      resumed$load_state_dict(model$state_dict())
      second$load_state_dict(first$state_dict())
      expect_identical(take_steps(resumed, second), expected)
    }
  }
})

test_that("a card holds none of the state", {
  skip_without_card()
  skip_without_torch()
  model <- torch::nn_linear(1024, 1024)$to(device = "cuda")
  optimizer <- optim_offload(torch::optim_adam, model$parameters)
  model(torch::torch_rand(2, 1024, device = "cuda"))$sum()$backward()
  before <- live_bytes("cuda")
  optimizer$step()
  expect_equal(live_bytes("cuda"), before)
  expect_equal(optimizer$state_dict()$state[[1]]$exp_avg$device$type, "cpu")
})

test_that("luz takes it", {
  skip_without_torch()
  skip_if_not_installed("luz")
  network <- torch::nn_module(initialize = function() self$body <- small_model(), forward = function(x) self$body(x))
  fit <- function(optimizer) {
    data <- torch::dataloader(torch::tensor_dataset(torch::torch_ones(8, 5), torch::torch_ones(8, 1)), 4)
    module <- luz::set_opt_hparams(luz::setup(network, torch::nn_mse_loss(), optimizer), lr = 0.1)
    callbacks <- list(luz::luz_callback_lr_scheduler(torch::lr_step, 1), luz::luz_callback_gradient_clip(0.1))
    lapply(luz::fit(module, data, epochs = 2, callbacks = callbacks, verbose = FALSE)$model$parameters, tensor_values)
  }
  expect_equal(fit(offloaded(torch::optim_adam)), fit(torch::optim_adam), tolerance = 1e-6)
})

test_that("bad arguments are refused", {
  skip_without_torch()
  params <- small_model()$parameters
  expect_input_error(optim_offload(torch::optim_adam(params), params), "must be a function")
  expect_input_error(optim_offload(identity, params), "must return an optimizer")
  for (bad in list(NULL, list(), 1, list(params[[1]] * 2), list(list(lr = 1)))) {
    expect_input_error(optim_offload(torch::optim_adam, bad), "`params` must be")
  }
  optimizer <- optim_offload(torch::optim_adam, params)
  expect_input_error(optimizer$param_groups[[1]]$params <- params[1], "cannot change")
})
