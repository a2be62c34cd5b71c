noisy_block <- function() {
  torch::nn_sequential(
    torch::nn_linear(6, 6),
    torch::nn_batch_norm1d(6),
    torch::nn_tanh(),
    torch::nn_dropout(0.5)
  )
}

# Everything that one seeded step of `model` leaves behind.
step_result <- function(model, x, run = function(model, x) model(x)) {
  torch::local_torch_manual_seed(1)
  out <- run(model, x)
  Reduce(
    `+`,
    lapply(split_tensors(out)$tensors, function(part) part$to(dtype = torch::torch_float())$sin()$sum())
  )$backward()
  gradients <- lapply(c(model$parameters, if (x$requires_grad) x), function(leaf) leaf$grad$clone())
  model$zero_grad()
  if (x$requires_grad) {
    x$grad$zero_()
  }
  list(out, gradients, lapply(model$buffers, function(buffer) buffer$clone()), torch::torch_rand(2))
}

test_that("outputs, gradients, statistics, keys and the random stream are the bare module's", {
  skip_without_torch()
  for (device in test_devices) {
    for (needs_gradient in c(TRUE, FALSE)) {
      bare <- torch::nn_sequential(noisy_block(), noisy_block())$to(device = device)
      copy <- bare$clone(deep = TRUE)
      wrapped <- nn_checkpoint(torch::nn_sequential(nn_checkpoint(copy[[1]]), nn_checkpoint(copy[[2]])))
      x <- torch::torch_randn(8, 6, device = device, requires_grad = needs_gradient)
      expect_named(wrapped$state_dict(), names(bare$state_dict()))
      expect_close(step_result(wrapped, x), step_result(bare, x), 1e-5)
    }
  }
})

test_that("several inputs and outputs work, in lists too", {
  skip_without_torch()
  bare <- torch::nn_module(
    initialize = function() self$weight <- torch::nn_parameter(torch::torch_randn(6)),
    forward = function(pair, power, extra = NULL) {
      list(
        a = (pair[[1]] * self$weight)$pow(power),
        b = list(pair$other + extra, pair[[1]]$argmax()),
        label = "text"
      )
    }
  )()
  run <- function(model, x) model(list(x, other = x$exp()), 2, extra = torch::torch_ones(6))
  x <- torch::torch_randn(3, 6, requires_grad = TRUE)
  wrapped <- step_result(nn_checkpoint(bare), x, run)
  expect_close(wrapped, step_result(bare, x, run), 1e-6)
  expect_equal(wrapped[[1]]$label, "text")
})

test_that("autocast is restored in backward, and no_grad is respected", {
  skip_without_torch()
  bare <- torch::nn_sequential(torch::nn_linear(6, 6), torch::nn_tanh(), torch::nn_linear(6, 2))
  run <- function(model, x) torch::with_autocast(model(x), device_type = "cpu")
  x <- torch::torch_randn(8, 6, requires_grad = TRUE)
  expect_close(step_result(nn_checkpoint(bare), x, run), step_result(bare, x, run), 1e-6)
  expect_false(torch::with_no_grad(nn_checkpoint(bare)(x))$requires_grad)
})

test_that("a deep clone and a loaded copy use their own weights", {
  skip_without_torch()
  x <- torch::torch_randn(8, 6)
  for (bare in list(torch::nn_linear(6, 2), torch::nn_sequential(torch::nn_linear(6, 2), torch::nn_tanh()))) {
    wrapped <- nn_checkpoint(bare)
    expected <- step_result(bare, x)
    path <- withr::local_tempfile()
    torch::torch_save(wrapped, path)
    copies <- list(wrapped$clone(deep = TRUE), torch::torch_load(path))
    torch::with_no_grad(lapply(wrapped$parameters, function(weights) weights$zero_()))
    for (copy in copies) {
      expect_close(step_result(copy, x), expected, 1e-6)
    }
  }
})

test_that("the dropped activations are really freed, and one collection frees the rest", {
  skip_unless_full()
  block <- function() {
    torch::nn_sequential(torch::nn_linear(16, 1024), torch::nn_gelu(), torch::nn_linear(1024, 16))
  }
  x <- torch::torch_randn(2048, 16)
  peak <- function(wrap) {
    model <- do.call(torch::nn_sequential, replicate(8, wrap(block())))
    model(x)$sum()$backward()
    before <- live_bytes()
    mem_reset_peak("cpu")
    model(x)$sum()$backward()
    used <- as.double(mem_stats("cpu")$peak) - before
    expect_lte(live_bytes(), before)
    used
  }
  expect_lt(peak(nn_checkpoint), 0.35 * peak(identity))
})

test_that("an error in the module passes through, and only a module is taken", {
  skip_without_torch()
  expect_error(nn_checkpoint(torch::nn_linear(3, 2))(torch::torch_ones(2, 5)), "cannot be multiplied")
  expect_input_error(nn_checkpoint(identity), "must be an <nn_module>")
})

# A module with a linear layer of width 6, and the given forward method.
linear_with <- function(forward, ...) {
  torch::nn_module(initialize = function() self$linear <- torch::nn_linear(6, 6), forward = forward, ...)()
}

expect_as_bare <- function(bare, run = function(model, x) model(x), needs_gradient = TRUE) {
  x <- torch::torch_randn(8, 6, requires_grad = needs_gradient)
  wrapped <- nn_checkpoint(bare$clone(deep = TRUE))
  expect_close(step_result(wrapped, x, run), step_result(bare, x, run), 1e-5)
}

test_that("a block may change its input in place, and its caller sees that", {
  skip_without_torch()
  doubling <- torch::nn_module(
    initialize = function() self$linear <- torch::nn_linear(1, 1, bias = FALSE),
    forward = function(x) self$linear(x$mul_(2))
  )()
  x <- torch::torch_full(c(1, 1), 2)
  nn_checkpoint(doubling)(x)$sum()$backward()
  expect_equal(list(doubling$linear$weight$grad$item(), x$item(), x$requires_grad), list(4, 4, FALSE))

  reusing <- function(model, x) {
    input <- x * 2
    model(input) * input
  }
  for (needs_gradient in c(TRUE, FALSE)) {
    relu_first <- torch::nn_sequential(torch::nn_relu(inplace = TRUE), torch::nn_linear(6, 6))
    expect_as_bare(relu_first, reusing, needs_gradient)
    expect_as_bare(linear_with(function(x) x$add_(self$linear(x$exp()))), reusing, needs_gradient)
  }
  expect_as_bare(torch::nn_linear(6, 6), function(model, x) model(x)$relu_())

  leaf <- torch::torch_ones(1, 1, requires_grad = TRUE)
  expect_error(nn_checkpoint(doubling)(leaf), "leaf Variable")
  expect_equal(leaf$item(), 1)
})

test_that("the replay starts from the state of the first run", {
  skip_without_torch()
  counting <- linear_with(function(x) {
    force(x)
    self$calls <- c(self$calls, 1)
    self$linear(x) * self$scale$mul_(2)$clone() * length(self$calls) * stats::runif(1)
  })
  counting$scale <- torch::nn_buffer(torch::torch_ones(1))
  expect_as_bare(counting, function(model, x) withr::with_seed(1, model(model(x))))
  expect_as_bare(noisy_block(), function(model, x) {
    on.exit(model$eval())
    model(x)
  })
})

test_that("a parameter's hook runs once, and one kept in a field gets its gradient", {
  skip_without_torch()
  expect_as_bare(torch::nn_linear(6, 6), function(model, x) {
    model$weight$register_hook(function(gradient) 3 * gradient)
    model(x)
  })
  bare <- torch::nn_lstm(6, 3)
  x <- torch::torch_randn(8, 2, 6)
  expect_close(expect_no_warning(step_result(nn_checkpoint(bare), x)), step_result(bare, x), 1e-5)
})

test_that("second derivatives, anomaly mode and a trace are the bare module's", {
  skip_without_torch()
  penalty <- function(model, x) {
    torch::autograd_grad(model(model(x))$sum(), c(x, unname(model$parameters)), create_graph = TRUE)
  }
  block <- function() torch::nn_sequential(torch::nn_linear(6, 6), torch::nn_tanh(), torch::nn_dropout(0.3))
  expect_as_bare(block(), penalty)
  suppressWarnings(torch::with_detect_anomaly(expect_as_bare(block())))

  bare <- block()[1:2]
  traced <- torch::jit_trace(torch::nn_sequential(nn_checkpoint(bare)), torch::torch_ones(2, 6))
  x <- torch::torch_randn(8, 6, requires_grad = TRUE)
  expect_close(with_gradients(traced(x), list(x)), with_gradients(bare(x), list(x)), 1e-6)
  expect_close(
    with_gradients(nn_checkpoint(torch::nn_sequential(traced))(x), list(x)),
    with_gradients(bare(x), list(x))
  )
})

# Holds modules that a replay from R would get wrong against the bare ones.
# `call_checkpoint(code, reason)` evaluates each call.
for_unreplayable_modules <- function(call_checkpoint) {
  outside <- torch::torch_randn(6, requires_grad = TRUE)
  x <- torch::torch_randn(8, 6)
  forwards <- list(
    neither = function(x) self$linear(x) * outside,
    hide = function(x) rlang::env(value = self$linear(x)),
    field = function(x) {
      self$penalty <- self$linear(x)$square()$mean()
      x * self$linear$bias
    }
  )
  for (reason in names(forwards)) {
    bare <- linear_with(forwards[[reason]], parent_env = environment())
    model <- nn_checkpoint(bare)
    leaves <- c(bare$parameters, if (reason == "neither") outside)
    results <- function(model, output) list(if (is.environment(output)) output$value else output, model$penalty)
    actual <- results(model, call_checkpoint(model(x), reason))
    expect_close(with_gradients(actual, leaves), with_gradients(results(bare, bare(x)), leaves), 1e-6)
  }
}

test_that("a tape takes outside tensors, objects and fields with gradients as they come", {
  skip_unless_full()
  for_unreplayable_modules(function(code, reason) expect_no_warning(code))
})

test_that("what a replay from R would get wrong runs without a checkpoint, with a warning", {
  skip_without_torch()
  skip_unless_portable()
  for_unreplayable_modules(function(code, reason) {
    expect_warning(output <- code, reason, class = "torchmem_warning_checkpoint")
    output
  })
})

test_that("closures from initialize() follow the checkpoint's mode and fields", {
  skip_without_torch()
  bare <- torch::nn_module(
    initialize = function() {
      self$linear <- torch::nn_linear(6, 6)
      self$gain <- 1
      self$steps <- list(function(x) torch::nnf_dropout(self$linear(x), training = self$training) * self$gain)
    },
    forward = function(x) self$steps[[1]](x)
  )()
  model <- nn_checkpoint(bare)
  model$eval()
  model$gain <- 3
  x <- torch::torch_randn(8, 6)
  expected <- with_gradients(bare$linear(x) * 3, bare$parameters)
  expect_close(with_gradients(model(x), bare$parameters), expected, 1e-6)
  expect_close(torch::with_no_grad(model(x)), expected[[1]], 1e-6)
  expect_true(bare$training && (bare(x) == 0)$any()$item())
})

test_that("a missing argument stays missing, and a traced module is refused", {
  skip_without_torch()
  masked <- linear_with(function(x, mask) if (missing(mask)) self$linear(x) else self$linear(x) * mask)
  pass_on <- function(model, x, mask) model(x, mask)
  expect_as_bare(masked, function(model, x) pass_on(model, x))
  expect_as_bare(masked, function(model, x) pass_on(model, x, x))
  expect_input_error(nn_checkpoint(torch::jit_trace(torch::nn_linear(2, 2), torch::torch_ones(2))), "traced")
})

test_that("a date-time among the arguments is passed on whole", {
  skip_without_torch()
  when <- strptime("2020-03-04", "%Y-%m-%d", tz = "UTC")
  expect_as_bare(linear_with(function(x, when) self$linear(x) * when$mday), function(model, x) model(x, when))
})

test_that("a weight that the loss does not depend on gets no gradient", {
  skip_without_torch()
  bare <- linear_with(function(x) list(self$linear(x), (x * self$side * 0)$sqrt(), (self$linear(x) * 0)$sqrt()))
  bare$side <- torch::nn_parameter(torch::torch_ones(1))
  bare$unused <- torch::nn_parameter(torch::torch_ones(1))
  nn_checkpoint(bare)(torch::torch_ones(2, 6))[[1]]$sum()$backward()
  expect_equal(as.double(bare$linear$bias$grad), rep(2, 6))
  expect_false(is_defined(bare$side$grad))
  expect_false(is_defined(bare$unused$grad))
})

test_that("a write that counts no version gives the bare module's gradient on a tape, and else an error", {
  skip_without_torch()
  writes <- list(
    function(model) model$parameters[[1]]$data()$mul_(2),
    function(model) torch::optim_ignite_sgd(model$parameters, lr = 0.1)$step()
  )
  for (write in writes) {
    run <- function(model, x) {
      model(x)$sum()$backward()
      on.exit(write(model))
      model(x)
    }
    bare <- torch::nn_sequential(torch::nn_linear(6, 6), torch::nn_tanh(), torch::nn_linear(6, 6))
    if (the$build$cpu_allocator) {
      expect_as_bare(bare, run)
    } else {
      expect_error(expect_as_bare(bare, run), "weight has been modified", class = "torchmem_error_checkpoint")
    }
  }

  input <- torch::torch_randn(80, 6, requires_grad = TRUE) * 2
  loss <- nn_checkpoint(linear_with(function(x) self$linear(x)$tanh()))(input)$sum()
  input$data()$neg_()
  expect_error(loss$backward(), "since\\s+the\\s+forward\\s+pass")
})

test_that("a buffer of any size may change before backward", {
  skip_without_torch()
  for (rows in c(256, 257)) {
    model <- nn_checkpoint(torch::nn_module(
      initialize = function() self$table <- torch::nn_buffer(torch::torch_full(c(rows, 64), 2)),
      forward = function(x) x * self$table$clone()
    )())
    x <- torch::torch_ones(1, requires_grad = TRUE)
    loss <- model(x)$mean()
    model$table$add_(1)
    loss$backward()
    expect_equal(c(x$grad$item(), model$table$mean()$item()), c(2, 3), tolerance = 1e-4)
  }
})

test_that("a variable outside the module that changes gives the first run's gradient on a tape, and else an error", {
  skip_without_torch()
  gain <- 2
  x <- torch::torch_ones(1, requires_grad = TRUE)
  loss <- nn_checkpoint(torch::nn_module(forward = function(x) x * gain)())(x)
  gain <- 3
  if (the$build$cpu_allocator) {
    loss$backward()
    expect_equal(x$grad$item(), 2)
  } else {
    expect_error(loss$backward(), "another result", class = "torchmem_error_checkpoint")
  }
})

test_that("an embedding that renormalises its weight can be called twice", {
  skip_without_torch()
  bare <- torch::nn_sequential(torch::nn_embedding(5, 6, max_norm = 1), torch::nn_tanh())
  run <- function(model, x) list(model(torch::torch_tensor(1:3)), model(torch::torch_tensor(3:5)))
  expect_no_warning(expect_as_bare(bare, run, needs_gradient = FALSE))
})

test_that("a forward method may call itself", {
  skip_without_torch()
  bare <- linear_with(function(x, depth = 8) if (depth == 0) x else self$forward(self$linear(x)$tanh(), depth - 1))
  expect_no_warning(expect_as_bare(bare))
})

test_that("random modules behave as the bare ones do", {
  skip_without_torch()
  expect_gte(sum(vapply(1:20, expect_random_module_as_bare, TRUE)), 15)
})

test_that("a loss that leaves the module through an environment keeps its gradient", {
  skip_without_torch()
  outside <- new.env()
  leaking <- function(x) {
    hidden <- self$linear(x)
    outside$penalty <- hidden$square()$mean()
    hidden$tanh()
  }
  expect_as_bare(linear_with(leaking, parent_env = environment()), function(model, x) model(x) + outside$penalty)
})

test_that("a ConvLSTM reads a slice of a longer sequence", {
  skip_without_torch()
  bare <- nn_convlstm(1, 2, 3)
  x <- torch::torch_randn(2, 5, 1, 4, 4)
  run <- function(model, x) model(x[, 3:5])
  expect_close(step_result(nn_checkpoint(bare), x, run), step_result(bare, x, run), 1e-5)
})
