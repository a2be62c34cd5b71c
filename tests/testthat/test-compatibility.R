# What users stored must open in every later release. Add fixtures with fixtures/make-saved.R; never
# replace one.
saved <- readRDS(test_path("fixtures", "saved-1.rds"))

test_that("a saved fit and a saved report open", {
  expect_output(print(saved$fit), "3 epochs")
  expect_equal(mem_report(saved$fit)$loss, saved$fit$history$loss)
  expect_output(print(saved$report), "Memory by epoch")
  expect_equal(mem_diagnose(saved$report)$cause, "healthy")
})

test_that("a saved fit forecasts what it did, and resumes", {
  skip_without_fits()
  expect_equal(predict(saved$fit, saved$series, horizon = 2), saved$forecast, tolerance = 1e-5)
  expect_equal(
    convlstm_fit(saved$series, resume = saved$fit, epochs = 1, progress = FALSE)$history$epoch,
    1:4
  )
})

test_that("saved modules and a saved state dict compute what they did", {
  skip_without_torch()
  load <- function(name) torch::torch_load(test_path("fixtures", name))
  x <- torch::torch_tensor(saved$x)
  fresh <- nn_convlstm(1, c(3, 1), 3)
  fresh$load_state_dict(load("state-dict-1.safetensors"))
  for (model in list(fresh, load("module-1.pt"), load("checkpointed-1.pt"))) {
    h <- model(x)[[2]][[2]][[1]]
    expect_equal(tensor_values(h), saved$h, tolerance = 1e-5)
    h$sum()$backward()
    expect_equal(tensor_values(model$parameters[[2]]$grad), saved$gradient, tolerance = 1e-4)
  }
})

test_that("a fit of format 1 is upgraded with all that it held", {
  fit <- check_fit(saved$fit)
  expect_equal(fit$format_version, 3)
  kept <- setdiff(names(saved$fit), c("format_version", "data"))
  expect_identical(unclass(fit)[kept], unclass(saved$fit)[kept])
  expect_identical(fit$data[names(saved$fit$data)], saved$fit$data)
  expect_identical(check_fit(fit), fit)
})

test_that("a saved forecaster module of the first release forecasts, and converts", {
  skip_without_torch()
  module <- torch::torch_load(test_path("fixtures", "forecaster-1.pt"))
  out <- tensor_values(module(torch::torch_tensor(array(saved$series[8:10, , ], c(1, 3, 1, 4, 5)))))
  expect_equal(c(out)[-1], c(saved$forecast[1, , ])[-1], tolerance = 1e-5)
  expect_equal(predict(as_convlstm_fit(module), saved$series, horizon = 2), saved$forecast, tolerance = 1e-5)
})

test_that("a fit of format 2, and its state dict, forecast what they did", {
  skip_without_fits()
  second <- readRDS(test_path("fixtures", "fit-2.rds"))
  expect_equal(predict(second$fit, second$x, future = second$future), second$forecast, tolerance = 1e-6)

  skip_without_torch()
  module <- as_nn_module(second$fit)
  torch::with_no_grad(for (tensor in c(module$parameters, module$buffers)) tensor$fill_(1))
  module$load_state_dict(torch::torch_load(test_path("fixtures", "forecaster-2.safetensors")))
  expect_equal(
    predict(as_convlstm_fit(module), second$x, future = second$future),
    second$forecast,
    tolerance = 1e-6
  )
})

test_that("a fit of format 2 is upgraded with all that it held, and one of format 3 is as it was", {
  old <- readRDS(test_path("fixtures", "fit-2.rds"))$fit
  fit <- check_fit(old)
  kept <- setdiff(names(old), c("format_version", "data", "model"))
  expect_identical(unclass(fit)[kept], unclass(old)[kept])
  expect_identical(fit$model[names(old$model)], old$model)
  kept <- setdiff(names(old$data), c("x_channels", "y_channels", "future"))
  expect_identical(fit$data[kept], old$data[kept])
  expect_equal(fit$data$y_variables$names, c("heat", "salt"))
  expect_identical(fit$data$future[[2]][1:3], old$data$future[[2]][1:3])

  third <- readRDS(test_path("fixtures", "fit-3.rds"))
  expect_identical(check_fit(third$fit), third$fit)
  skip_without_fits()
  expect_equal(predict(third$fit, third$x, future = third$future), third$forecast, tolerance = 1e-6)
  for (other in third$others) {
    expect_equal(predict(other$fit, third$x), other$forecast, tolerance = 1e-6)
  }
})

test_that("a log file of version 1 opens whole, and is diagnosed", {
  path <- test_path("fixtures", "killed-1.tsv")
  epochs <- expect_no_warning(mem_report(path))
  expect_equal(
    c(epochs[c("steps", "loss", "best")]),
    list(steps = rep(8, 3), loss = 1 / 1:3, best = 1:3 == 3)
  )
  steps <- mem_report(path, "step")
  expect_equal(steps$step, 1:25)
  expect_equal(steps$epoch, c(rep(1:3, each = 8), 4))
  expect_equal(steps$batch, c(rep(1:8, 3), NA))
  found <- mem_diagnose(steps)
  expect_equal(found$cause, "leak")
  expect_equal(as.double(found$growth), 8 * mib, tolerance = 0.1)
  expect_match(found$evidence, "asking for 64.0 MiB more", all = FALSE)
})
