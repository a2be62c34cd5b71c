test_that("each activation, stride and dropout gives what plain operations give in float64", {
  skip_without_torch()
  local_quiet_plain_route()
  withr::local_seed(1)
  for (i in 1:16) {
    generator <- if (i %% 2 == 0) nn_convlstm else nn_convgru
    options <- list(
      activation = sample(names(activations), 1),
      recurrent_activation = sample(names(gate_activations), 1),
      strides = list(sample(3, 2, TRUE), 1),
      memory = sample(c("store", "recompute"), 1),
      input_dropout = sample(c(0, 0.25), 1),
      recurrent_dropout = sample(c(0, 0.5), 1)
    )
    torch::torch_manual_seed(i)
    model <- rlang::exec(generator, 2, sample(20, 2), list(sample(5, 2, TRUE), 3), !!!options)
    x <- torch::torch_randn(c(2, 10, 2, sample(9, 2)), requires_grad = TRUE)
    run <- function(forward) with_gradients(torch::with_torch_manual_seed(forward(), seed = 1), c(x, model$parameters))
    fused <- run(function() model(x))
    model$to(dtype = torch::torch_float64())
    plain <- run(function() {
      plain_convlstm(module_stack(model), x$to(dtype = torch::torch_float64()), list(), NULL, NULL)
    })
    expect_close(fused, plain)
  }
})

test_that("masks are drawn in training mode only", {
  skip_without_torch()
  x <- torch::torch_randn(2, 4, 1, 5, 5)
  for (option in c("input_dropout", "recurrent_dropout")) {
    model <- rlang::exec(nn_convlstm, 1, 4, 3, returns = "sequence", !!option := 0.5)
    expect_gt(relative_error(model(x), model(x)), 0.01)
    model$eval()
    expect_close(model(x), model(x), 0)
  }
})

test_that("activations and strides that a layer cannot have are refused", {
  skip_without_torch()
  expect_input_error(nn_convlstm(1, 2, 3, activation = "elu"), '`activation` must be "tanh" or "relu"')
  expect_input_error(nn_convgru_cell(1, 2, 3, recurrent_activation = NA), "`recurrent_activation` must be")
  expect_input_error(nn_convlstm(1, 2, 3, strides = 0), "`strides` must be whole numbers from 1 to 1024")
  expect_input_error(nn_convlstm(1, 2, 3, strides = 2, dilations = 2), "each axis that is dilated")
  expect_input_error(nn_convgru(0, 2, 3, strides = 2), "in a layer without input")
  expect_input_error(nn_convgru(1, 2, 3, recurrent_dropout = 1), "`recurrent_dropout` must be")
  for (dtype in list(torch::torch_float32(), torch::torch_float64())) {
    model <- nn_convlstm(1, 2, 3, strides = 2, circular = TRUE)$to(dtype = dtype)
    expect_input_error(
      model(torch::torch_zeros(1, 2, 1, 4, 5, dtype = dtype)),
      "must divide the axis that wraps around"
    )
    state <- list(rep(list(torch::torch_zeros(1, 2, 4, 4, dtype = dtype)), 2))
    expect_input_error(model(torch::torch_zeros(1, 2, 1, 4, 4, dtype = dtype), state), "shape \\(1, 2, 2, 2\\)")
  }
})
