# Runs `body(step, model, optimizer)` on a fresh MLP, and diagnoses the loop.
diagnose_loop <- function(body, steps = 24, managed = TRUE, headroom = NULL) {
  model <- models$mlp(hidden = 2000)
  optimizer <- torch::optim_adam(model$parameters)
  base <- live_bytes()
  if (managed) {
    local_mem_manage(if (!is.null(headroom)) base + headroom * 2^20, "cpu")
  } else {
    mem_report(reset = TRUE)
  }
  tryCatch(
    for (step in seq_len(steps)) {
      body(step, model, optimizer)
    },
    error = mem_explain
  )
  mem_diagnose(mem_report(device = "cpu"))
}

rows <- function(count) torch::torch_randn(count, 100)

test_that("garbage is named", {
  skip_unless_full()
  found <- diagnose_loop(function(step, ...) train_step(..., rows(1000)), steps = 12, managed = FALSE)
  expect_equal(found$cause, "garbage")
  expect_output(print(found), "Add mem_manage")
})

test_that("leaks are named, with their growth and the steps left", {
  skip_unless_full()
  kept <- rlang::env(total = 0, outputs = list(), state = 0)
  summed <- diagnose_loop(headroom = 600, function(step, model, optimizer) {
    kept$total <- kept$total + model(rows(500))$mean()
    mem_step()
  })
  expect_equal(summed$cause, "leak")
  expect_equal(as.double(summed$growth), 500 * 2100 * 4, tolerance = 0.3)
  expect_equal(summed$steps_left, 600 / 4 - 24, tolerance = 0.4)

  for (managed in c(TRUE, FALSE)) {
    stored <- diagnose_loop(managed = managed, function(step, model, optimizer) {
      train_step(model, optimizer, rows(20))
      kept$outputs <- c(kept$outputs, new_mib(8))
    })
    expect_equal(stored$cause, "leak")
  }

  undetached <- diagnose_loop(steps = 100, headroom = 100, function(step, model, optimizer) {
    kept$state <- (model[[1]](rows(200)) + kept$state)$tanh()
    kept$state$mean()$backward(retain_graph = TRUE)
  })
  expect_equal(undetached[c("cause", "steps_left")], list(cause = "leak", steps_left = 0))
})

test_that("a spike is named with its step and tags, whether or not it fails", {
  skip_unless_full()
  for (headroom in list(NULL, 100)) {
    found <- diagnose_loop(headroom = headroom, function(step, ...) {
      size <- if (step == 17) 10000 else 500
      tryCatch(train_step(..., rows(size)), finally = mem_step(size = size))
    })
    expect_equal(
      found[c("cause", "step", "tags")],
      list(cause = "spike", step = 17, tags = list(size = 10000))
    )
  }
})

test_that("a model that fills the memory, and an absurd request, are named", {
  skip_unless_full()
  expect_equal(diagnose_loop(function(step, ...) train_step(..., rows(5000)), headroom = 60)$cause, "full")
  expect_equal(diagnose_loop(function(...) torch::torch_empty(2^25, 2^25))$cause, "oversized_request")
})

test_that("healthy loops raise no alarm", {
  skip_unless_full()
  for (size in c(5, 300, 2000)) {
    found <- diagnose_loop(steps = 30, function(step, model, optimizer) {
      train_step(model, optimizer, rows(if (step %% 10 == 0) size %/% 3 + 1 else size))
      if (step %% 10 == 0) {
        torch::with_no_grad(
          for (batch in 1:5) {
            model(rows(2 * size))
          }
        )
        if (step > 10) mem_epoch()
      }
    })
    expect_equal(found$cause, "healthy")
  }
  expect_equal(diagnose_loop(function(step, ...) train_step(..., rows(5)), managed = FALSE)$cause, "healthy")
})

test_that("a GPU's failures are told apart", {
  # As the CUDA allocator logs a failure on a 3 GiB card.
  cause <- function(kept, split, capacity = 2800) {
    steps <- as.data.frame(as.list(stats::setNames(numeric(16), c(step_columns, step_internals))))
    steps[c("step", "steps", "exact", "limit")] <- list(1, 1, 1, Inf)
    steps[c("peak", "allocated", "kept", "split", "refused")] <- as.list(
      c(kept, kept, kept, split, 500) * mib
    )
    about <- list(
      device = "cuda:0",
      managed = TRUE,
      steps = steps,
      capacity = capacity * mib,
      total = 3072 * mib
    )
    mem_diagnose(new_report(public_steps(steps), "step", about))$cause
  }
  expect_equal(cause(kept = 1000, split = 1500), "fragmentation")
  expect_equal(cause(kept = 600, split = 10, capacity = 900), "other_process")
  expect_equal(cause(kept = 2600, split = 50), "full")
})

test_that("an empty report is unknown, and anything else is refused", {
  mem_report(reset = TRUE)
  expect_equal(mem_diagnose()$cause, "unknown")
  expect_input_error(mem_diagnose(data.frame()), "whole report")
})
