# Runs `lines` as a user's script, with so many MiB to spare. Returns the diagnosis, with any error as `$message`.
run_script <- function(setup, lines, room = Inf) {
  env <- new.env(parent = globalenv())
  file <- file.path(withr::local_tempdir(), "train.R")
  writeLines(lines, file)
  eval(substitute(setup), env)
  local_mem_manage(live_bytes() + room * mib, "cpu")
  message <- tryCatch(is.null(source(file, env, keep.source = TRUE)), error = conditionMessage)
  c(unclass(mem_diagnose(mem_report(device = "cpu"))), message = message)
}

split_mib <- function(found) stats::setNames(as.double(found$split$size) / mib, found$split$kind)

training <- c(
  "for (step in 1:3) {",
  "  optimizer$zero_grad()",
  "  loss <- model(x)$mean()",
  "  loss$backward()",
  "  optimizer$step()",
  "}"
)

# Each has 1 MiB of weights.
layers <- function(count, activation = torch::nn_tanh) {
  layer <- function(i) torch::nn_sequential(torch::nn_linear(512, 512, bias = FALSE), activation())
  do.call(torch::nn_sequential, lapply(seq_len(count), layer))
}

test_that("a failure in forward is split, and placed in the error too", {
  skip_unless_full()
  found <- rlang::inject(run_script(room = 13, lines = training, {
    model <- (!!layers)(8)
    model[[1]]$parameters[[1]]$requires_grad_(FALSE)
    optimizer <- torch::optim_adam(model$parameters[-1])
    x <- torch::torch_randn(1024, 512)
  }))
  expect_equal(
    found$where,
    list(
      step = 1,
      phase = "forward",
      module = "model[[6]][[2]]",
      call = "model(x)",
      file = "train.R",
      line = 3
    )
  )
  expect_match(
    found$message,
    "in the forward pass, in `model[[6]][[2]]` (nn_tanh), at `model(x)` (train.R:3)",
    fixed = TRUE
  )
  expect_equal(
    split_mib(found)[c("weights", "gradients", "garbage")],
    c(weights = 8, gradients = 0, garbage = 0)
  )
  expect_equal(split_mib(found)[["activations"]], 12)
  # A block that saves only its output has nothing to recompute.
  expect_equal(the$log$censuses$cpu$failure$blocks[c("count", "input")], list(count = 8, input = 2 * mib))
  expect_no_match(found$remedies$remedy, "checkpoint")
})

test_that("a failure in backward names the module that it had come to", {
  skip_unless_full()
  found <- rlang::inject(run_script(room = 5.5, lines = training, {
    model <- (!!layers)(8)
    optimizer <- torch::optim_sgd(model$parameters, 0.1)
    x <- torch::torch_randn(2, 512)
  }))
  expect_equal(
    found$where[c("phase", "module", "line")],
    list(phase = "backward", module = "model[[3]][[1]]", line = 4)
  )
  expect_equal(split_mib(found)[["gradients"]], 5)
})

test_that("a failure in the update shows the state so far, also of an ignite optimizer", {
  skip_unless_full()
  for (make in list(torch::optim_adam, torch::optim_ignite_adamw)) {
    found <- rlang::inject(run_script(room = 16.5, lines = training, {
      model <- (!!layers)(8)
      optimizer <- (!!make)(model$parameters)
      x <- torch::torch_randn(2, 512)
    }))
    expect_equal(
      found$where[c("step", "phase", "call")],
      list(step = 1, phase = "update", call = "optimizer$step()")
    )
    expect_equal(split_mib(found)[["gradients"]], 8)
    expect_gte(split_mib(found)[["optimizer"]], 6)
    expect_equal(found$remedies$remedy[1:2], c("spill", "optimizer"))
  }
})

test_that("the history of L-BFGS counts as its state", {
  skip_unless_full()
  found <- rlang::inject(run_script(room = 10, lines = "optimizer$step(closure)", {
    torch::torch_manual_seed(1)
    model <- (!!layers)(1)
    optimizer <- torch::optim_lbfgs(model$parameters)
    x <- torch::torch_randn(64, 512)
    closure <- function() {
      optimizer$zero_grad()
      loss <- (model(x) - x)$square()$sum()
      loss$backward()
      loss
    }
  }))
  expect_gte(split_mib(found)[["optimizer"]], 4)
  expect_equal(found$remedies$remedy[1:2], c("spill", "optimizer"))
})

test_that("a healthy peak of two models adds up", {
  skip_unless_full()
  found <- rlang::inject(run_script(lines = sub("model(x)", "critic(model(x))", training, fixed = TRUE), {
    model <- (!!layers)(3)
    critic <- (!!layers)(2)
    optimizer <- torch::optim_sgd(model$parameters, 0.1)
    x <- torch::torch_randn(2048, 512)
  }))
  expect_equal(found[c("cause", "advice")], list(cause = "healthy", advice = "Nothing to change."))
  expect_equal(split_mib(found)[["weights"]], 5)
  expect_equal(
    sum(split_mib(found)) * mib,
    max(as.double(mem_report(by = "step", device = "cpu")$peak)),
    tolerance = 0.15
  )
  expect_gt(split_mib(found)[["garbage"]], 4)
  expect_match(found$evidence, "^A peak of .* came in the", all = FALSE)
})

test_that("a broadcast is named with its shapes, and one large module gets no checkpoint", {
  skip_unless_full()
  found <- run_script(y <- torch::torch_randn(4000, 1), "(y - y$squeeze())$square()$mean()", room = 20)
  expect_equal(found$cause, "oversized_request")
  expect_match(
    found$message,
    "`y - y$squeeze()` (train.R:1) broadcasts (4000, 1) and (4000) to (4000, 4000)",
    fixed = TRUE
  )
  expect_match(mem_explain(found$message)$advice[[1]], "unintended broadcast")

  found <- run_script(room = 10, lines = sub("model(x)", "model(x)[[1]]", training, fixed = TRUE), {
    model <- torch::nn_lstm(16, 64, batch_first = TRUE)
    optimizer <- torch::optim_adam(model$parameters)
    x <- torch::torch_randn(64, 200, 16)
  })
  expect_equal(found$where$module, "model")
  expect_no_match(found$advice, "nn_checkpoint")
})

test_that("a graph that one layer is still making counts as activations", {
  skip_unless_full()
  found <- run_script(room = 12, lines = "model(x)", {
    model <- torch::nn_gru(16, 32)
    model$eval()
    x <- torch::torch_randn(200, 64, 16)
  })
  expect_gt(split_mib(found)[["activations"]], 10)
  expect_equal(found$remedies$remedy[[1]], "no_grad")
})

test_that("a census runs none of the user's code, copies none of their vectors, and keeps nothing alive", {
  skip_unless_full()
  before <- live_bytes()
  local_mem_manage(device = "cpu")
  use <- function(unused = stop("forced")) {
    makeActiveBinding("active", function() stop("read"), environment())
    model <- layers(2)
    values <- numeric(10)
    address <- rlang::obj_address(values)
    output <- model(torch::torch_randn(4096, 512))
    values[[1]] <- 1
    identical(rlang::obj_address(values), address)
  }
  expect_true(use())
  expect_equal(the$log$censuses$cpu$peak$weights, 2 * mib)
  expect_null(the$log$census_error)
  expect_equal(live_bytes(), before)
})

test_that("a managed loop whose peak is mostly garbage is not healthy", {
  columns <- list(peak = 900, allocated = 800, kept = 30, garbage_freed = 770, limit = Inf)
  steps <- data.frame(step = 1:12, steps = 1, managed = 1, collections = 1, lapply(columns, `*`, mib))
  steps[c("collection_seconds", "seconds", "postponed")] <- list(0.16, 0.2, 3)
  steps[setdiff(c(step_columns, step_internals), names(steps))] <- 0
  about <- list(device = "cpu", managed = TRUE, steps = steps, capacity = 2800 * mib, total = 3072 * mib)
  found <- mem_diagnose(new_report(public_steps(steps), "step", about))
  expect_equal(found$cause, "garbage")
  expect_match(found$evidence, "putting off collections: one takes R 160 ms", all = FALSE)
  expect_match(found$advice[[1]], "give mem_manage() a limit", fixed = TRUE)
})

test_that("a report of an earlier log has no split", {
  skip_unless_full()
  with_mem_manage(
    device = "cpu",
    for (step in 1:2) {
      layers(1)(torch::torch_randn(4096, 512))$sum()$backward()
    }
  )
  report <- mem_report(device = "cpu")
  expect_s3_class(mem_diagnose(report)$split, "data.frame")
  mem_report(reset = TRUE)
  expect_null(mem_diagnose(report)$split)
})

test_that("the portable build splits what lasts, and says what it cannot", {
  skip_without_torch()
  skip_unless_portable()
  model <- layers(4)
  optimizer <- torch::optim_adam(model$parameters)
  with_mem_manage(
    for (step in 1:2) {
      train_step(model, optimizer, torch::torch_randn(2, 512))
    }
  )
  found <- mem_diagnose(mem_report(device = "cpu"))
  expect_equal(split_mib(found)[1:4], c(weights = 4, gradients = 4, optimizer = 8, activations = NA))
  expect_match(found$evidence, "cannot split the peak", all = FALSE)
})
