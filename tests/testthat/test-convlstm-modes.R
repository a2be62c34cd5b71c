# Every mode that R torch can put a module in.

all_results <- function(out) {
  torch::torch_cat(lapply(unlist(out), function(tensor) tensor$flatten(start_dim = 2)), 2)
}

test_that("a trace gives the eager values and gradients on any batch and grid, also once saved", {
  skip_without_torch()
  torch::local_torch_manual_seed(1)
  stack <- nn_convlstm(2, c(3, 2), list(c(2, 3), 3), circular = c(FALSE, TRUE), bidirectional = TRUE)
  models <- list(
    holding(stack, function(inner, x) all_results(inner(x))),
    holding(nn_convlstm_cell(2, 3, 3, peephole = TRUE), function(inner, x) {
      all_results(inner(x$select(2, 2), inner(x$select(2, 1))))
    })
  )
  for (model in models) {
    traced <- torch::jit_trace(model, torch::torch_randn(2, 3, 2, 4, 5))
    path <- withr::local_tempfile()
    torch::jit_save(traced, path)
    for (copy in list(traced, torch::jit_load(path))) {
      for (sizes in list(c(2, 3, 2, 4, 5), c(1, 3, 2, 6, 7))) {
        x <- torch::torch_randn(sizes, requires_grad = TRUE)
        weights <- copy$parameters[names(model$parameters)]
        expect_close(with_gradients(copy(x), c(x, weights)), with_gradients(model(x), c(x, model$parameters)))
      }
    }
  }
})

test_that("a trace refuses what it has recorded as a constant", {
  skip_without_torch()
  x <- torch::torch_randn(2, 3, 1, 4, 4)
  model <- holding(nn_convlstm(1, 2, 3), function(inner, x) all_results(inner(x, lengths = c(1, 3))))
  traced <- aged_trace(model, x)
  expect_close(traced(x + 1), model(x + 1))
  expect_error(traced(torch::torch_randn(2, 4, 1, 4, 4)), "Expected 3 elements")
  expect_error(traced(torch::torch_randn(1, 3, 1, 4, 4)), "invalid for input")

  with_lengths <- function(x, lengths) model$inner(x, lengths = lengths)[[1]][[1]]
  expect_error(torch::jit_trace(with_lengths, x, torch::torch_tensor(c(1L, 3L))), "must be numbers")
})

test_that("under autocast, and with 16-bit weights, h has the narrow type and c stays float32", {
  skip_without_torch()
  dtypes <- function(out) vapply(unlist(out), function(tensor) as.character(tensor$dtype), "")
  for (device in test_devices) {
    narrow <- if (device == "cpu") torch::torch_bfloat16() else torch::torch_float16()
    expected <- c(as.character(narrow), "Float")[c(1, 1, 1, 2, 1, 2)]
    model <- nn_convlstm(1, c(4, 2), 3, peephole = TRUE)$to(device = device)
    x <- torch::torch_randn(2, 3, 1, 4, 4, device = device)

    out <- torch::with_autocast(model(x), device_type = device)
    expect_equal(dtypes(out), expected)
    expect_equal(dtypes(torch::with_autocast(model(x, out[[2]], c(1, 3)), device_type = device)), expected)
    step <- torch::with_autocast(model$cell_list[[1]](x$select(2, 1)), device_type = device)
    expect_equal(dtypes(step), expected[3:4])
    actual <- with_gradients(out, model$parameters)
    expect_equal(unique(dtypes(actual[[2]])), "Float")
    expect_close(actual, with_gradients(model(x), model$parameters), 0.1)

    model$to(dtype = narrow)
    expect_equal(dtypes(model(x$to(dtype = narrow), out[[2]])), expected)
  }
})

test_that("under autocast the CPU's kernels compute in float32, and round only what they return", {
  skip_without_torch()
  model <- nn_convlstm(2, 20, 3, memory = "recompute")
  x <- torch::torch_randn(2, 4, 2, 9, 7)$to(dtype = torch::torch_bfloat16())
  wide <- model(x$to(dtype = torch::torch_float32()))
  expect_no_warning(narrow <- torch::with_autocast(model(x), device_type = "cpu"))
  expect_true(torch::torch_equal(narrow[[1]][[1]], wide[[1]][[1]]$to(dtype = torch::torch_bfloat16())))
  expect_true(torch::torch_equal(narrow[[2]][[1]][[2]], wide[[2]][[1]][[2]]))

  curvature <- function(out) {
    slope <- torch::autograd_grad(out[[2]][[1]][[2]]$square()$sum(), model$parameters, create_graph = TRUE)
    torch::autograd_grad(slope[[1]]$square()$sum(), model$parameters)
  }
  expect_close(curvature(narrow), curvature(wide), 0.1)
})

test_that("second derivatives match plain operations, with every option", {
  skip_without_torch()
  local_quiet_plain_route()
  torch::local_torch_manual_seed(4)
  curvature <- function(out, leaves) {
    loss <- Reduce(`+`, lapply(unlist(out), function(tensor) tensor$sin()$sum()))
    with_gradients(torch::autograd_grad(loss, unname(leaves), create_graph = TRUE), leaves)
  }
  for (options in convlstm_cases) {
    case <- new_convlstm_case(options)
    expect_close(curvature(case$run(), case$leaves), curvature(case$run_plain(), case$leaves), 1e-3)
  }
})

test_that("backward refuses a tensor that was changed in place since forward", {
  skip_without_torch()
  model <- nn_convlstm(1, 2, 3)
  for (changed in c("x", "weight", "y")) {
    x <- torch::torch_randn(2, 3, 1, 4, 4)
    out <- model(x)
    tensors <- list(x = x, weight = model$parameters[[1]], y = out[[1]][[1]])
    torch::with_no_grad(tensors[[changed]]$mul_(2))
    expect_error(out[[2]][[1]][[1]]$sum()$backward(), "modified by an inplace operation")
  }
})

test_that("backward refuses an input whose data were swapped for those of another shape", {
  skip_without_torch()
  model <- nn_convlstm(1, 2, 3)
  for (create_graph in c(FALSE, TRUE)) {
    x <- torch::torch_randn(2, 3, 1, 4, 4)
    loss <- model(x, lengths = c(3, 2))[[1]][[1]]$sum()
    x$set_data(torch::torch_ones(1, 2, 1, 4, 4))
    expect_error(torch::autograd_grad(loss, model$parameters, create_graph = create_graph), "must|exceeds")
  }
})

test_that("backward uses the algorithm of its forward, whatever has been set since", {
  skip_without_torch()
  model <- nn_convlstm(8, 16, 3)
  x <- torch::torch_randn(2, 3, 8, 8, 8)
  withr::local_options(torchmem.convolution = "winograd", torchmem.isa = "portable")
  expected <- with_gradients(model(x), model$parameters)
  out <- model(x)
  withr::local_options(torchmem.convolution = "planar", torchmem.isa = "auto")
  expect_close(with_gradients(out, model$parameters), expected, 0)
})

test_that("grown weights and large inputs keep their accuracy, forward and backward", {
  skip_without_torch()
  withr::local_options(torchmem.convolution = "winograd")
  model <- torch::with_torch_manual_seed(nn_convlstm(4, 8, 5), seed = 1)
  torch::with_no_grad(model$parameters[[1]]$mul_(10))
  x <- torch::with_torch_manual_seed(64 * torch::torch_rand(2, 3, 4, 16, 16) - 32, seed = 2)
  found <- with_gradients(model(x), model$parameters)
  model$to(dtype = torch::torch_float64())
  local_quiet_plain_route()
  exact <- with_gradients(model(x$to(dtype = torch::torch_float64())), model$parameters)
  expect_close(found, exact, 5e-5)
})

test_that("anomaly mode passes a clean step, and catches a gradient that is not a number", {
  skip_without_torch()
  model <- nn_convlstm(1, 2, 3)
  x <- torch::torch_randn(2, 3, 1, 4, 4)
  expected <- with_gradients(model(x), model$parameters)
  in_anomaly_mode <- function(code) suppressWarnings(torch::with_detect_anomaly(code)) # that it is slow
  expect_close(in_anomaly_mode(with_gradients(model(x), model$parameters)), expected, 0)
  x[1, 1, 1, 1, 1] <- NaN
  expect_error(in_anomaly_mode(model(x)[[1]][[1]]$sum()$backward()), "nan values")
})

test_that("hooks on its outputs and weights see, and change, their gradients", {
  skip_without_torch()
  model <- nn_convlstm(1, c(3, 2), 3)
  theirs <- models$handwritten_convlstm(1, c(3, 2), 3)
  theirs$load_state_dict(model$state_dict())
  x <- torch::torch_randn(2, 3, 1, 4, 4)
  hooked_gradients <- function(module) {
    out <- module(x)
    out[[1]][[1]]$register_hook(function(gradient) 3 * gradient)
    module$parameters[[3]]$register_hook(function(gradient) gradient + 1)
    out[[2]][[2]][[1]]$sum()$backward()
    lapply(module$parameters, function(weights) weights$grad)
  }
  expect_close(hooked_gradients(model), hooked_gradients(theirs))
})

test_that("without gradients it records no graph, and gives the same values", {
  skip_without_torch()
  model <- nn_convlstm(1, c(3, 2), 3)
  x <- torch::torch_randn(2, 3, 1, 4, 4, requires_grad = TRUE)
  out <- torch::with_no_grad(model(x))
  expect_false(any(vapply(unlist(out), function(tensor) tensor$requires_grad, TRUE)))
  expect_close(out, model(x), 0)
})

test_that("tensors whose memory does not hold their values in order give the same results", {
  skip_without_torch()
  model <- nn_convlstm(1, 2, 3, grid_rank = 1)
  x <- torch::torch_randn(2, 3, 1, 1)
  negated <- torch::torch_complex(x, -x)$conj()$imag
  repeated <- x$narrow(2, 1, 1)$expand(c(2, 3, 1, 5))
  expect_true(negated$is_neg())
  expect_close(model(negated), model(x), 0)
  expect_close(model(repeated), model(repeated$contiguous()), 0)

  # The gradient of sgn() is all zeros, and has no memory.
  y <- model(x)[[1]][[1]]
  loss <- torch::torch_cat(list(y$detach(), y))$sgn()$sum()
  expect_equal(torch::autograd_grad(loss, model$parameters[[1]])[[1]]$abs()$sum()$item(), 0)
})

test_that("a request that no machine can meet is a memory error, on every route", {
  skip_without_torch()
  for (dtype in list(torch::torch_float32(), torch::torch_float64())) {
    model <- nn_convlstm(1, 4, 1, grid_rank = 1)$to(dtype = dtype)
    x <- torch::torch_zeros(1, 1, 1, 1, dtype = dtype)$expand(c(2^25, 1, 1, 2^25))
    error <- expect_error(model(x), class = "torchmem_error_memory")
    expect_no_match(conditionMessage(error), "frame #")
  }
})

test_that("a retained graph gives the same gradients after later steps have had its tape", {
  skip_without_torch()
  local_mem_manage()
  for (memory in c("store", "recompute")) {
    model <- nn_convlstm(1, c(3, 3), 3, memory = memory)
    new_loss <- function() last_state_loss(model, torch::torch_randn(2, 20, 1, 5, 5))
    gradients <- function(loss) torch::autograd_grad(loss, model$parameters, retain_graph = TRUE)
    losses <- list(new_loss())
    first <- list(gradients(losses[[1]]))
    expect_close(gradients(losses[[1]]), first[[1]], 0)
    losses[[2]] <- new_loss()
    expect_close(gradients(losses[[1]]), first[[1]], 0)
    first[[2]] <- gradients(losses[[2]])
    new_loss()
    expect_close(lapply(losses, gradients), first, 0)
  }
})

test_that("the portable build keeps tapes and workspace as its cache, until it is told to release them", {
  skip_without_torch()
  skip_unless_portable()
  model <- nn_convlstm(1, 16, 3, memory = "store")
  cached_after_step <- function() {
    whole_step(model, torch::torch_ones(2, 4, 1, 8, 8))
    as.double(mem_stats("cpu")$cached)
  }
  expect_equal(cached_after_step(), 0)
  local_mem_manage()
  tape <- cached_after_step()
  expect_gte(tape, 5 * 4 * 2 * 4 * 16 * 64)
  with_workspace <- cached_after_step()
  expect_gt(with_workspace, tape)
  expect_equal(cached_after_step(), with_workspace)
  gc()
  expect_equal(as.double(mem_stats("cpu")$cached), 0)
})

test_that("what another layer has left in a reused workspace changes no result", {
  skip_without_torch()
  withr::local_options(torchmem.convolution = "winograd")
  models <- list(nn_convlstm(3, 9, 3), nn_convgru(3, 9, 5, circular = c(FALSE, TRUE), dilations = 2))
  x <- torch::torch_randn(3, 4, 3, 9, 11)
  results <- function(model) {
    output <- model(x)[[1]][[1]]
    c(output, torch::autograd_grad(output$sum(), model$parameters))
  }
  expected <- lapply(models, results)
  local_mem_manage()
  wider <- nn_convlstm(8, 32, 3)
  for (i in seq_along(models)) {
    replicate(3, whole_step(wider, torch::torch_randn(3, 4, 8, 20, 20)))
    expect_close(results(models[[i]]), expected[[i]], 0)
  }
})
