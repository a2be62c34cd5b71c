cases <- list(
  "every option" = function(...) rich_fit(...),
  "a sliding window" = function(...) tiny_fit(wave(9), window = 3, batch_size = 4, peephole = TRUE, ...),
  "a GRU" = function(...) tiny_fit(wave(9), window = 3, horizon = 2, cell = "gru", head = TRUE, ...),
  "probabilities" = function(...) {
    tiny_fit(wave(9) > 0, window = 2, horizon = 3, loss = "cross_entropy", scale = TRUE, ...)
  },
  "an index" = function(...) quiet_fit(wave(12), sin(1:12), horizon = 3, epochs = 2, calibration = 0, ...),
  "classes" = function(...) quiet_fit(wave(12), factor(1:12 %% 3), horizon = 3, epochs = 2, ...),
  "a second series" = function(...) {
    tiny_fit(wave(9), 3 * wave(9)^2, window = 2, horizon = 2, loss = "mae", head = TRUE, ...)
  }
)

forecast_of <- function(fit, ...) {
  if (is.null(fit$data$future)) {
    return(predict(fit, wave(9), horizon = 3, ...))
  }
  predict(fit, rich_data()$x, future = rich_future(rich_data(), 1:19), ...)
}

for (name in names(cases)) {
  test_that(paste("the portable build and the full one agree on", name), {
    skip_unless_full()
    skip_if_not_installed("callr")
    run <- function(case, forecast_of, helpers) {
      environment(case) <- environment(forecast_of) <- new.env(parent = asNamespace("torchmem"))
      lapply(helpers, sys.source, environment(case))
      fit <- withr::with_seed(1, case())
      c(fit[c("weights", "optimizer", "history", "example")], list(forecast = forecast_of(fit)))
    }
    arguments <- list(cases[[name]], forecast_of, normalizePath(test_path(c("helper.R", "helper-fit.R"))))
    arguments[1:2] <- lapply(arguments[1:2], rlang::set_env, globalenv())
    portable <- callr::r(run, arguments, env = c(callr::rcmd_safe_env(), TORCHMEM_BUILD = "portable"))
    expect_equal(portable, do.call(run, arguments), tolerance = 1e-4)
  })

  test_that(paste("a GPU and the CPU agree on", name), {
    skip_if_not("cuda" %in% test_devices || (on_card && the$build$linked), "there is no GPU")
    cpu <- withr::with_seed(1, cases[[name]]())
    cuda <- withr::with_seed(1, cases[[name]](device = "cuda"))
    expect_equal(cuda$history, cpu$history, tolerance = float_tolerance("cuda"))
    expect_equal(forecast_of(cpu, device = "cuda"), forecast_of(cpu), tolerance = float_tolerance("cuda"))
  })
}

test_that("the trainer's steps are those of R torch's Adam on the module, and R torch is left as it was", {
  skip_without_torch()
  beams <- moving_beams(4)
  start <- withr::with_seed(1, unmoved_fit(beams, hidden_dims = c(3, 1), cell = "gru"))
  start$optimizer <- list()
  state <- function() {
    list(torch::torch_get_num_threads(), tensor_values(torch::torch_get_rng_state()), mem_stats("cpu")$managed)
  }
  before <- state()
  fit <- torch::with_no_grad(
    convlstm_fit(beams, resume = start, epochs = 3, learning_rate = 0.02, threads = 1, progress = FALSE)
  )
  expect_identical(state(), before)

  module <- as_nn_module(start)
  optimizer <- torch::optim_adam(module$parameters, lr = 0.02)
  frames <- torch::torch_tensor(beams)
  for (epoch in 1:3) {
    optimizer$zero_grad()
    torch::nnf_mse_loss(module(frames[, 1:5, ..]), frames[, 6, ..])$backward()
    optimizer$step()
  }
  expect_equal(as_convlstm_fit(module)$weights, fit$weights, tolerance = 1e-4)
})

test_that("a fit with a GRU learns, says what it is, and refuses an LSTM's options", {
  skip_without_fits()
  fit <- withr::with_seed(1, tiny_fit(wave(), window = 3, cell = "gru", epochs = 40, learning_rate = 0.03))
  expect_lt(fit$history$loss[[40]], fit$history$loss[[1]] / 5)
  expect_output(print(fit), "ConvGRU")
  expect_equal(dim(fit$weights$cell_list.0.conv.weight), c(9, 4, 3, 3))
  expect_identical(check_fit(unserialize(serialize(fit, NULL))), fit)
  expect_input_error(convlstm_fit(wave(), resume = tiny_fit(wave()), cell = "gru"), "leave out `cell`")
  expect_input_error(tiny_fit(cell = "gru", peephole = TRUE), "Only an LSTM")
  expect_input_error(tiny_fit(cell = "gru", forget_bias = 1), "Only an LSTM")
  expect_input_error(tiny_fit(cell = "rnn"), '`cell` must be "lstm" or "gru"')
})

test_that("each loss has its textbook value", {
  output <- c(-800, -1, 0.5, 800)
  target <- c(0, 1, 0.25, 1)
  error <- target - output
  expect_equal(native_point_losses("mse", output, target, 0.5), error^2)
  expect_equal(native_point_losses("mae", output, target, 0.5), abs(error))
  expect_equal(native_point_losses("pinball", output, target, 0.9), pmax(0.9 * error, -0.1 * error))
  expect_equal(
    native_point_losses("cross_entropy", output, target, 0.5),
    -target * stats::plogis(output, log.p = TRUE) - (1 - target) * stats::plogis(-output, log.p = TRUE)
  )
})

test_that("the trainer waits for a card no more often when a batch has more pieces", {
  skip_without_card()
  skip_if_not(the$build$cuda_allocator, "this build has no CUDA allocator of its own")
  waits <- function(piece) {
    local_mocked_bindings(samples_at_once = function(...) piece)
    before <- card_counts()
    rich_fit(device = "cuda")
    counts <- card_counts() - before
    # Returning an idle cache waits too, and that goes by the clock.
    counts[["synchronisations"]] - counts[["frees"]]
  }
  waits(4)
  # Each piece of a forecast is copied back, so the two samples that calibrate the bands stay together.
  expect_equal(waits(2), waits(4))
})
