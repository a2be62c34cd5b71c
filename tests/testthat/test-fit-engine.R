# The network is defined twice, in C++ and in R torch.
cases <- list(
  "every option" = function(...) rich_fit(...),
  "a sliding window" = function(...) tiny_fit(wave(9), window = 3, batch_size = 4, peephole = TRUE, ...),
  "probabilities" = function(...) {
    tiny_fit(wave(9) > 0, window = 2, horizon = 3, loss = "cross_entropy", scale = TRUE, ...)
  },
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
  test_that(paste("the C++ trainer and R torch agree on", name), {
    skip_without_native()
    skip_without_torch()
    native <- withr::with_seed(1, cases[[name]]())
    torch <- withr::with_seed(1, through_torch(cases[[name]]()))
    fields <- c("weights", "optimizer", "history", "example")
    expect_equal(torch[fields], native[fields], tolerance = 1e-4)
    expect_equal(through_torch(forecast_of(native)), forecast_of(native), tolerance = 1e-6)
  })

  test_that(paste("a GPU and the CPU agree on", name), {
    skip_if_not("cuda" %in% test_devices || (on_card && the$build$trainer), "there is no GPU")
    cpu <- withr::with_seed(1, cases[[name]]())
    cuda <- withr::with_seed(1, cases[[name]](device = "cuda"))
    expect_equal(cuda$history, cpu$history, tolerance = float_tolerance("cuda"))
    expect_equal(forecast_of(cpu, device = "cuda"), forecast_of(cpu), tolerance = float_tolerance("cuda"))
  })
}

test_that("a fit moves between engines with its optimizer, and R torch is left as it was", {
  skip_without_native()
  skip_without_torch()
  go_on <- function(fit) convlstm_fit(wave(9), resume = fit, epochs = 1, threads = 1, progress = FALSE)
  start <- tiny_fit(wave(9), window = 3, learning_rate = 0.05)
  state <- function() {
    list(
      torch::torch_get_num_threads(),
      tensor_values(torch::torch_get_rng_state()),
      mem_stats("cpu")$managed
    )
  }
  before <- state()
  mixed <- go_on(torch::with_no_grad(through_torch(go_on(start))))
  expect_equal(
    mixed[c("weights", "optimizer")],
    go_on(go_on(start))[c("weights", "optimizer")],
    tolerance = 1e-5
  )
  expect_identical(state(), before)
})

test_that("the C++ trainer waits for a card no more often when a batch has more pieces", {
  skip_without_card()
  skip_if_not(has_native_trainer("cuda"), "this build has no CUDA allocator of its own")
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
