keras_array <- function(entry) array(unlist(entry$values), unlist(entry$dim))

read_keras <- function() {
  testthat::skip_if_not_installed("jsonlite")
  fixture <- jsonlite::read_json(testthat::test_path("fixtures", "keras.json"))
  list(
    x = aperm(keras_array(fixture$x), c(1, 2, 5, 3, 4)),
    h = aperm(keras_array(fixture$h), c(1, 4, 2, 3)),
    weights = lapply(fixture$weights, keras_array)
  )
}

test_that("Keras weights give Keras's output through the array interface", {
  skip_without_native()
  keras <- read_keras()
  architecture <- new_architecture(2, c(3, 2), list(3, c(2, 3)))
  weights <- unlist(imported_layers(keras$weights, "keras"), recursive = FALSE)
  names(weights) <- names(parameter_shapes(architecture))
  data <- new_data(x_scaling = no_scaling(2), y_scaling = no_scaling(2))
  fit <- new_fit(architecture, weights, "mse", upgrade_model(NULL, data), data)
  expect_equal(predict(fit, keras$x)[, 1, , , ], keras$h, tolerance = 1e-5)
})

test_that("Keras weights give Keras's output as a module, from arrays or safetensors", {
  skip_without_torch()
  keras <- read_keras()
  for (weights in list(keras$weights, test_path("fixtures", "keras.safetensors"))) {
    model <- convlstm_import(weights, "keras", recurrent_activation = "sigmoid")
    h <- model(torch::torch_tensor(keras$x))[[2]][[2]][[1]]
    expect_equal(tensor_values(h), keras$h, tolerance = 1e-5)
  }
})

test_that("Keras's activations and strides give Keras's outputs and gradients, on random shapes", {
  skip_without_torch()
  skip_if_not_installed("jsonlite")
  channels_first <- function(entry) torch::torch_tensor(keras_array(entry))$movedim(-1, 3)
  for (case in jsonlite::read_json(test_path("fixtures", "keras-options.json"))$cases) {
    case$options$strides <- lapply(case$options$strides, unlist)
    model <- rlang::exec(convlstm_import, lapply(case$weights, keras_array), !!!case$options)
    x <- channels_first(case$x)$requires_grad_()
    for (out in list(model(x), plain_convlstm(module_stack(model), x, list(), NULL, NULL))) {
      y <- out[[1]][[1]]
      expect_close(list(y, torch::autograd_grad(y$sum(), x)), lapply(case[c("y", "dx")], channels_first))
    }
  }
})

test_that("named Keras layers are stacked in natural order", {
  weights <- read_keras()$weights
  named <- stats::setNames(weights, paste0(rep(c("lstm_9/", "lstm_10/"), each = 3), keras_parts, ":0"))
  expect_message(layers <- imported_layers(c(rev(named), `dense/kernel:0` = 1), "keras"), "left out")
  expect_identical(layers, imported_layers(weights, "keras"))
  names(named) <- paste0(rep(c("first/", "second/"), each = 3), keras_parts)
  expect_message(imported_layers(named, "keras"), "order of their names")
})

test_that("an ndrplz state dict loads under any prefix", {
  skip_without_torch()
  theirs <- models$handwritten_convlstm(2, c(4, 3), c(3, 5), bias = FALSE)
  weights <- theirs$state_dict()
  names(weights) <- paste0("module.encoder.", names(weights))
  x <- torch::torch_randn(2, 3, 2, 5, 5)
  expect_close(convlstm_import(rev(weights), "ndrplz", memory = "recompute")(x), theirs(x))
})

test_that("weights that make no ConvLSTM are refused", {
  weights <- read_keras()$weights
  expect_input_error(convlstm_import(weights[-2]), "A Keras layer must have")
  expect_input_error(convlstm_import(weights[c(4:6, 1:3, 1:3)]), "Layer 3's weights")
  expect_input_error(convlstm_import(weights[-6]), "Layer 2's bias must have 8 values, not 0")
  expect_input_error(convlstm_import(weights, "ndrplz"), "none was found")
  expect_input_error(convlstm_import(list(cell_list.1.conv.weight = 1), "ndrplz"), "numbered from 0")
  expect_input_error(convlstm_import(list(NaN)), "finite numbers")
  expect_input_error(convlstm_import("{no such file}"), "\\{no such file\\}")
})

test_that("what cannot be carried over is named", {
  weights <- read_keras()$weights
  norm <- list(gamma = rep(1, 3), beta = rep(0, 3), moving_mean = rep(0, 3), moving_variance = rep(1, 3))
  conv <- list(kernel = array(0, c(3, 3, 3, 2, 1)), bias = 0)
  prefixed <- function(prefix, parts, labels = names(parts)) stats::setNames(parts, paste0(prefix, labels))
  model <- c(
    prefixed("conv_lstm2d/", weights[1:3], keras_parts),
    prefixed("batch_normalization/", norm),
    prefixed("conv_lstm2d_1/", weights[4:6], keras_parts),
    prefixed("conv3d/", conv)
  )
  expect_input_error(
    convlstm_import(model),
    "batch_normalization/gamma.*conv3d/kernel.*batch norm and Conv3D"
  )
  expect_input_error(convlstm_import(unname(model)), "number 4 \\(3\\).*batch norm and Conv3D")
  expect_input_error(convlstm_import(c(weights, unname(conv))), "number 7.*Conv3D")
  expect_input_error(convlstm_import(prefixed("backward_lstm/", weights[1:3], keras_parts)), "Bidirectional")
  expect_input_error(convlstm_import(weights, dilations = list(1, c(1, 2))), "only the input's convolution")
  expect_input_error(convlstm_import(weights, bidirectional = TRUE), "one direction")
  expect_input_error(convlstm_import(list(bias = 1e39)), "entry bias")
  cell <- list(cell_list.0.conv.weight = array(0, c(4, 2, 3, 3)), cell_list.0.norm.weight = 1)
  expect_input_error(convlstm_import(cell, "ndrplz"), "not cell_list.0.norm.weight")
})

test_that("what Keras's weights do not show comes from their names, or is asked for", {
  old <- list(array(0.1, c(3, 3, 1, 4)), array(0.1, c(3, 3, 1, 4)))
  names(old) <- paste0("conv_lstm2d/", c("kernel:0", "recurrent_kernel:0"))
  expect_equal(keras_gate(names(old), NULL), "hard_sigmoid_keras2")
  expect_equal(keras_gate(make.names(names(old)), "hard_sigmoid"), "hard_sigmoid_keras2")
  expect_equal(keras_gate(names(old), "sigmoid"), "sigmoid")
  expect_equal(keras_gate("conv_lstm2d/recurrent_kernel", NULL), "sigmoid")
  expect_equal(keras_gate("conv_lstm2d/recurrent_kernel", "hard_sigmoid"), "hard_sigmoid")
  expect_input_error(convlstm_import(unname(old)), "do not show which gate")
  expect_input_error(convlstm_import(unname(old), recurrent_activation = "hard_sigmoid"), "do not show which gate")
  expect_input_error(convlstm_import(old, recurrent_activation = "softsign"), 'must be "sigmoid"')
  expect_input_error(convlstm_import(old, activation = "elu"), 'must be "tanh" or "relu"')
  expect_input_error(convlstm_import(unname(old), go_backwards = TRUE), "flip the input's time")
  skip_without_torch()
  expect_equal(convlstm_import(old)$cell_list[[1]]$recurrent_activation, "hard_sigmoid_keras2")
  expect_s3_class(convlstm_import(test_path("fixtures", "keras.safetensors")), "nn_convlstm")
})

test_that("ndrplz's keys are recognised, and the entries outside its cells may hold anything", {
  weights <- list(mask = c(-Inf, NaN), net.cell_list.0.conv.weight = array(0.1, c(4, 2, 3, 3)))
  expect_equal(imported_layers(weights, "ndrplz"), list(list(weight = weights[[2]])))
  skip_without_torch()
  expect_equal(tensor_values(convlstm_import(weights)$parameters[[1]]), weights[[2]], tolerance = 1e-6)
})
