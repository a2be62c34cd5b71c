test_that("module_field() and module_setting() find what R torch's own lookup does", {
  skip_without_torch()
  model <- nn_convlstm(1, 2, 3, bias = FALSE)
  model$scale <- torch::nn_parameter(torch::torch_ones(1))
  model$count <- torch::nn_buffer(torch::torch_zeros(1))
  model$eval()
  for (module in list(model, attr(model, "module"))) {
    for (name in c("scale", "count", "cell_list", "children", "memory", "training", "absent")) {
      expect_identical(module_field(module, name), module[[name]])
    }
    for (name in c("children", "memory", "training", "absent")) {
      expect_identical(module_setting(module, name), module[[name]])
    }
  }
  expect_null(module_field(model$cell_list[[1]]$conv, "bias"))
  expect_null(module_setting(NULL, "children"))
})

test_that("a replaced forward method sees its own instance, in a deep clone too", {
  skip_without_torch()
  instance <- module_instance(torch::nn_linear(1, 1, bias = FALSE))
  expect_s3_class(instance, "R6")
  replace_forward(instance, function(x) self$weight + x)
  copy <- instance$clone(deep = TRUE)
  torch::with_no_grad(copy$weight$fill_(2))
  expect_equal(copy(1)$item(), 3)
})

test_that("a disguised function passes for a child module", {
  skip_without_torch()
  child <- torch::nn_linear(1, 1)
  parent <- torch::nn_module_dict(list(child = child))
  parent$register_module("child", disguise_as_module(function(x) "wrapped", child))
  expect_equal(parent$child(1), "wrapped")
  expect_identical(unname(parent$parameters), unname(child$parameters))
})

test_that("an autograd context holds its inputs where forget_inputs() looks, and does not need them", {
  skip_without_torch()
  seen <- new.env()
  twice <- torch::autograd_function(
    function(ctx, x) {
      held <- function() length(ctx$.__enclos_env__$private$.env$variables)
      seen$before <- held()
      forget_inputs(ctx)
      seen$after <- held()
      2 * x
    },
    function(ctx, upstream) list(x = 2 * upstream)
  )
  x <- torch::torch_ones(1, requires_grad = TRUE)
  twice(x)$backward()
  expect_equal(c(seen$before, seen$after, x$grad$item()), c(1, 0, 2))
})

test_that("a callback finds the frame of the luz function that runs it", {
  skip_without_torch()
  skip_if_not_installed("luz")
  seen <- new.env()
  callback <- luz::luz_callback(
    on_fit_begin = function() withr::defer(seen$order <- c(seen$order, "exit"), envir = luz_frame(self)),
    on_fit_end = function() seen$order <- c(seen$order, "end")
  )()
  model <- luz::setup(torch::nn_linear, loss = torch::nnf_mse_loss, optimizer = torch::optim_adam)
  model <- luz::set_hparams(model, in_features = 1, out_features = 1)
  data <- list(torch::torch_ones(2, 1), torch::torch_ones(2, 1))
  luz::fit(model, data, epochs = 1, callbacks = list(callback), verbose = FALSE)
  expect_equal(seen$order, c("end", "exit"))
  expect_null(luz_frame(callback))
})

test_that("tracing is noticed, of a function and of a module", {
  skip_without_torch()
  mark <- function(x) x + as.numeric(is_tracing())
  module <- torch::nn_module(forward = function(x) mark(x))()
  x <- torch::torch_zeros(1)
  traces <- list(torch::jit_trace(mark, x), torch::jit_trace_module(module, forward = x))
  expect_equal(vapply(c(traces, mark, module), function(run) run(x)$item(), 0), c(1, 1, 0, 0))
})

test_that("a module's slots can be read, and put back", {
  skip_without_torch()
  norm <- torch::nn_batch_norm1d(2)
  instances <- module_instances(list(torch::nn_sequential(norm, norm), norm))
  expect_length(instances, 2)
  slots <- module_slots(instances[[2]])
  expect_identical(
    slots[c("parameters", "buffers")],
    list(parameters = norm$parameters, buffers = norm$buffers)
  )
  norm$eval()
  norm$momentum <- 0.5
  norm$added <- 1
  norm$weight <- torch::nn_parameter(torch::torch_zeros(2))
  set_module_slots(instances[[2]], slots)
  expect_equal(
    list(norm$training, norm$momentum, norm$added, norm$weight$sum()$item()),
    list(TRUE, 0.1, NULL, 2)
  )
})

test_that("a backward pass that creates a graph is noticed", {
  skip_without_torch()
  seen <- new.env()
  x <- torch::torch_ones(1, requires_grad = TRUE)
  x$register_hook(function(gradient) seen$flags <- c(seen$flags, is_creating_graph()))
  for (flag in c(FALSE, TRUE)) {
    suppressWarnings(x$exp()$backward(create_graph = flag))
    torch::autograd_grad(x$exp(), x, create_graph = flag)
  }
  expect_equal(seen$flags, c(FALSE, FALSE, TRUE, TRUE))
})

test_that("R torch's allocator gets back the user's settings, as many as it takes", {
  withr::local_options(torch.threshold_call_gc = 100, torch.cpu_cache_enabled = FALSE)
  expect_equal(torch_allocator_settings("threshold_call_gc"), list(threshold_call_gc = 100))
  expect_equal(
    torch_allocator_settings(c("threshold_call_gc", "cache_enabled", "cache_max_size_mb", "unknown")),
    list(threshold_call_gc = 100, cache_enabled = FALSE, cache_max_size_mb = 100)
  )
  skip_without_torch()
  arguments <- names(formals(asNamespace("torch")$cpp_set_lantern_allocator))
  expect_named(torch_allocator_settings(arguments), arguments)
})

test_that("autocast's type is read, and a module's private fields count among its slots", {
  skip_without_torch()
  expect_null(cpu_autocast())
  on_cpu <- torch::with_autocast(vapply(c("cpu", "cuda", "mps"), is_autocasting, TRUE), device_type = "cpu")
  expect_equal(unname(on_cpu), c(TRUE, FALSE, FALSE))
  expect_true(torch::with_autocast(cpu_autocast(), device_type = "cpu") == torch::torch_bfloat16())
  instance <- module_instance(torch::nn_module(private = list(count = 1, method = function() NULL))())
  expect_equal(module_slots(instance)$private, list(count = 1))
  expect_identical(method_bindings(instance)$self, instance)
})
