test_that("it has the hand-written model's keys and initial weights", {
  skip_without_torch()
  ours <- torch::with_torch_manual_seed(convlstm(1, c(8, 1), c(3, 3), 2), seed = 1)
  theirs <- torch::with_torch_manual_seed(models$handwritten_convlstm(1, c(8, 1), c(3, 3)), seed = 1)
  expect_named(ours$state_dict(), names(theirs$state_dict()))
  expect_close(ours$state_dict(), theirs$state_dict(), 0)
  expect_s3_class(nn_convlstm, "nn_module_generator")
})

test_that("hand-written weights give the same outputs and gradients, over random shapes", {
  skip_without_torch()
  local_quiet_plain_route()
  withr::local_seed(1)
  torch::local_torch_manual_seed(1)
  for (i in 1:12) {
    hidden <- sample(c(1:5, 17, 70), sample(2, 1))
    kernels <- sample(c(1, 3, 5, 7), length(hidden))
    sizes <- c(sample(3, 3, replace = TRUE), sample(c(1, 4, 7, 9), 2))
    theirs <- models$handwritten_convlstm(sizes[[3]], hidden, kernels, bias = i %% 3 > 0)
    theirs$to(dtype = torch::torch_float64())
    x <- torch::torch_randn(sizes)$to(dtype = torch::torch_float64())$requires_grad_()
    expected <- with_gradients(theirs(x), c(x, theirs$parameters))

    check <- function(device, dtype, tolerance) {
      ours <- nn_convlstm(sizes[[3]], hidden, kernels, bias = i %% 3 > 0, memory = memory_modes[[i %% 3 + 1]])
      ours$to(device = device, dtype = dtype)$load_state_dict(theirs$state_dict())
      input <- x$detach()$to(device = device, dtype = dtype)$requires_grad_()
      expect_close(with_gradients(ours(input), c(input, ours$parameters)), expected, tolerance)
    }
    for (device in test_devices) {
      check(device, torch::torch_float64(), 1e-10)
      check(device, torch::torch_float32(), float_tolerance(device))
    }
    for (isa in native_instruction_sets()) {
      withr::with_options(list(torchmem.isa = isa), check("cpu", torch::torch_float32(), 1e-4))
    }
  }
})

test_that("every option matches plain operations", {
  skip_without_torch()
  local_quiet_plain_route()
  torch::local_torch_manual_seed(2)
  for (device in test_devices) {
    for (options in convlstm_cases) {
      case <- new_convlstm_case(options, device)
      expect_close(
        with_gradients(case$run(), case$leaves),
        with_gradients(case$run_plain(), case$leaves),
        float_tolerance(device)
      )
    }
  }
})

test_that("float32 on the CPU is one autograd node for each layer, in every build", {
  skip_without_torch()
  model <- nn_convlstm(1, 3, 3)
  x <- torch::torch_zeros(2, 5, 1, 4, 4)
  for (h in list(model(x)[[2]][[1]][[1]], model$cell_list[[1]](x$select(2, 1))[[1]])) {
    before <- h$grad_fn$next_functions
    expect_length(before, 3)
    expect_match(utils::capture.output(print(before[[2]])), "AccumulateGrad", all = FALSE)
  }
})

test_that("a long sequence whose outputs are left out is streamed, with the same results", {
  skip_without_torch()
  torch::local_torch_manual_seed(3)
  torch::local_no_grad()
  # Each step has 2^20 hidden values, so a chunk has four steps.
  model <- nn_convlstm(1, c(4, 1), 1, grid_rank = 1)
  x <- torch::torch_randn(4, 10, 1, 2^16)
  state <- list(replicate(2, torch::torch_randn(4, 4, 2^16)), NULL)
  given <- lapply(state[[1]], torch::torch_clone)
  for (lengths in list(NULL, c(3, 9, 5, 4))) {
    model$outputs <- "all"
    whole <- model(x, state, lengths)
    model$outputs <- "last"
    streamed <- model(x, state, lengths)
    expect_null(streamed[[1]][[1]])
    expect_true(torch::torch_allclose(streamed[[1]][[2]], whole[[1]][[2]], atol = 1e-6))
    expect_true(all(unlist(Map(
      torch::torch_allclose,
      unlist(streamed[[2]]),
      unlist(whole[[2]]),
      atol = 1e-6
    ))))
  }
  expect_true(all(unlist(Map(torch::torch_equal, state[[1]], given))))
})

test_that("a sequence fed in chunks equals one fed whole, and a detached state truncates", {
  skip_without_torch()
  model <- nn_convlstm(2, c(4, 3), 3)
  x <- torch::torch_randn(2, 6, 2, 5, 5, requires_grad = TRUE)
  state <- model(x[, 1:4, , , ])[[2]]
  expect_close(
    with_gradients(model(x[, 5:6, , , ], state)[[2]], list(x)),
    with_gradients(model(x)[[2]], list(x))
  )

  detached <- lapply(state, lapply, function(part) part$detach())
  gradient <- with_gradients(model(x[, 5:6, , , ], detached)[[2]], list(x))[[2]][[1]]
  expect_equal(gradient[, 1:4, , , ]$abs()$sum()$item(), 0)
})

test_that("a padded batch equals its samples run alone, whatever the padding holds", {
  skip_without_torch()
  model <- nn_convlstm(1, 3, 3, bidirectional = TRUE)
  x <- torch::torch_randn(2, 5, 1, 4, 4)
  x[1, 3:5, , , ] <- NaN
  padded <- model(x, lengths = torch::torch_tensor(c(2L, 5L)))
  alone <- model(x[1, 1:2, , , , drop = FALSE])
  expect_close(padded[[1]][[1]][1, 1:2, , , ], alone[[1]][[1]][1, , , , ])
  expect_close(padded[[2]][[1]][[2]][1, , , ], alone[[2]][[1]][[2]][1, , , ])
  expect_equal(padded[[1]][[1]][1, 3:5, , , ]$abs()$sum()$item(), 0)
})

test_that("outputs can be left out, and those returned take $view()", {
  skip_without_torch()
  x <- torch::torch_randn(2, 3, 1, 4, 5)$transpose(4, 5)
  returned <- function(outputs) !vapply(nn_convlstm(1, c(3, 2), 3, outputs = outputs)(x)[[1]], is.null, TRUE)
  expect_equal(
    lapply(c("all", "last", "none"), returned),
    list(c(TRUE, TRUE), c(FALSE, TRUE), c(FALSE, FALSE))
  )
  sizes <- lapply(split_tensors(nn_convlstm(1, 3, 3)(x$contiguous()))$tensors, function(out) {
    out$view(-1)$shape
  })
  expect_equal(unlist(sizes), c(360, 120, 120))
})

test_that("dropout acts between layers in training, and the same under recomputation", {
  skip_without_torch()
  x <- torch::torch_randn(2, 10, 1, 4, 4)
  run <- function(memory, training = TRUE, dropout = 0.5) {
    torch::local_torch_manual_seed(1)
    model <- nn_convlstm(1, c(3, 2), 3, dropout = dropout, memory = memory)$train(training)
    with_gradients(model(x), model$parameters)
  }
  expect_close(run("recompute"), run("store"), 1e-6)
  expect_close(run("store", training = FALSE), run("store", dropout = 0), 0)
  expect_gt(relative_error(run("store"), run("store", dropout = 0)), 0.01)
})

test_that("dropout draws the masks that plain operations draw", {
  skip_without_torch()
  model <- nn_convlstm(1, c(3, 2), 3, dropout = 0.3)
  x <- torch::torch_randn(2, 3, 1, 4, 4)
  expect_close(
    torch::with_torch_manual_seed(model(x), seed = 1),
    torch::with_torch_manual_seed(plain_convlstm(module_stack(model), x, list(), NULL, NULL), seed = 1)
  )
})

test_that("the forget bias is set, and peepholes learn", {
  skip_without_torch()
  model <- nn_convlstm(1, 2, 3, forget_bias = 1, peephole = TRUE)
  expect_equal(
    tensor_values(model$cell_list[[1]]$conv$bias) == 1,
    rep(c(FALSE, TRUE, FALSE, FALSE), each = 2)
  )
  train_step(model, torch::optim_adam(model$parameters), torch::torch_randn(2, 3, 1, 4, 4))
  expect_true(all(tensor_values(model$state_dict()$cell_list.0.peephole) != 0))
})

test_that("frozen parameters, retain_graph and second derivatives work", {
  skip_without_torch()
  model <- nn_convlstm(1, c(3, 2), 3)
  theirs <- models$handwritten_convlstm(1, c(3, 2), 3)
  theirs$load_state_dict(model$state_dict())
  x <- torch::torch_randn(2, 3, 1, 4, 4, requires_grad = TRUE)
  penalty_gradient <- function(module) {
    slope <- torch::autograd_grad(module(x)[[2]][[2]][[1]]$sum(), x, create_graph = TRUE)[[1]]
    torch::autograd_grad(slope$square()$sum(), module$parameters)
  }
  expect_close(penalty_gradient(model), penalty_gradient(theirs))

  model$parameters[[1]]$requires_grad_(FALSE)
  loss <- model(x)[[1]][[2]]$sum()
  loss$backward(retain_graph = TRUE)
  once <- model$parameters[[2]]$grad$clone()
  loss$backward()
  expect_close(model$parameters[[2]]$grad, 2 * once, 1e-6)
  expect_false(is_defined(model$parameters[[1]]$grad))
  expect_error(loss$backward(), "second time")
})

test_that("a deep clone has weights of its own, and a saved module comes back", {
  skip_without_torch()
  model <- nn_convlstm(1, c(3, 2), 3, peephole = TRUE, circular = TRUE, dilations = 2)
  x <- torch::torch_randn(2, 3, 1, 4, 4)
  before <- model(x)
  copy <- model$clone(deep = TRUE)
  path <- withr::local_tempfile()
  torch::torch_save(model, path)
  torch::with_no_grad(model$parameters[[1]]$zero_())
  expect_close(copy(x), before, 0)
  expect_close(torch::torch_load(path)(x), before, 0)
})

test_that("bad calls get classed errors that say what was expected and what came", {
  skip_without_torch()
  model <- nn_convlstm(2, c(3, 4), 3)
  x <- torch::torch_zeros(2, 3, 2, 4, 5)
  state <- model(x)[[2]]
  expect_input_error(model(array(0, c(2, 3, 2, 4, 5))), "must be a torch tensor")
  expect_input_error(model(x[1, , , , ]), "5 dimensions.*\\(3, 2, 4, 5\\)")
  expect_input_error(model(torch::torch_zeros(2, 3, 1, 4, 5)), "\\(2, 3, 1, 4, 5\\)")
  expect_input_error(model(torch::torch_zeros(2, 0, 2, 4, 5)), "empty")
  expect_input_error(model(x$to(dtype = torch::torch_float64())), "model's dtype")
  expect_input_error(model(x$to(dtype = torch::torch_bfloat16())), "model's dtype")
  expect_input_error(model(x$to(dtype = torch::torch_int32())), "model's dtype")
  expect_input_error(model(x$to_sparse()), "dense tensor")
  expect_input_error(model(x$to(device = "meta")), "cpu, not on meta")
  expect_input_error(model(x, state[1]), "each of the 2 layers")
  expect_input_error(
    model(x, state[[1]]),
    "bare tensors.*Pass `list\\(list\\(h1, c1\\), list\\(h2, c2\\)\\)`"
  )
  expect_input_error(model(x, list(state[[1]], 1)), "two tensors")
  expect_input_error(model(x, rev(state)), "\\(2, 3, 4, 5\\), not \\(2, 4, 4, 5\\)")
  for (bad in list(3, c(1, 4), c(0, 1), c(NA, 1), c(1.5, 1))) {
    expect_input_error(model(x, lengths = bad), "`lengths`")
  }
  expect_input_error(model(x, sate = state), "Unknown argument: sate")
  expect_input_error(nn_convlstm(1, 4, 3, memory = "disk"), "not \"disk\"")
  expect_input_error(nn_convlstm(1, 4, 3, dropout = 1), "`dropout`")
  withr::with_options(list(torchmem.convolution = "fft"), expect_input_error(model(x), "not \"fft\""))
})

test_that("a module that lost its tensors, or has wrong ones, is refused", {
  skip_without_torch()
  model <- nn_convlstm(1, c(3, 4), 3)
  x <- torch::torch_zeros(1, 2, 1, 4, 4)
  expect_input_error(unserialize(serialize(model, NULL))(x), "torch_save")
  model$cell_list[[2]]$conv$register_parameter("bias", torch::nn_parameter(torch::torch_zeros(3)))
  expect_input_error(model(x), "Layer 2's bias must have shape \\(16\\), not \\(3\\)")
})

test_that("a child that would compute something else is refused, as the op never calls it", {
  skip_without_torch()
  x <- torch::torch_ones(1, 2, 1, 4, 4)
  model <- nn_convlstm(1, 2, 3)
  expected <- model(x)
  replace_cell <- function(cell) model$cell_list$register_module("0", cell)

  replace_cell(nn_checkpoint(model$cell_list[[1]]))
  expect_close(model(x), expected, 0)
  halving <- torch::nn_module(inherit = nn_convlstm_cell, forward = function(x) super$forward(x / 2))
  replace_cell(halving(1, 2, 3))
  expect_input_error(model(x), "its own forward method")

  cell <- nn_convlstm_cell(1, 2, 3)
  cell$conv <- torch::nn_conv2d(3, 8, 3, padding = 2, dilation = 2)
  expect_input_error(cell(x$select(2, 1)), "no stride, dilation")
})

test_that("a module can inherit from it", {
  skip_without_torch()
  last_h <- torch::nn_module(
    inherit = nn_convlstm,
    initialize = function(hidden) super$initialize(1, hidden, 3, outputs = "none"),
    forward = function(x) super$forward(x)[[2]][[1]][[1]]
  )
  expect_equal(last_h(5)(torch::torch_ones(1, 2, 1, 4, 3))$shape, c(1, 5, 4, 3))
})

test_that("without R torch's runtime, the modules say what to do", {
  skip_if(the$build$has_torch, "R torch's runtime is installed")
  expect_error(nn_convlstm(1, 4, 3), "install_torch", class = "torchmem_error_build")
  expect_error(nn_convlstm_cell(1, 4, 3), class = "torchmem_error_build")
  expect_false(in_new_session({
    library(torchmem)
    mem_manage()
    mem_epoch()
    torchmem_sitrep()
    isNamespaceLoaded("torch")
  }))
})

test_that("`returns` gives one tensor of the lists, which luz can predict", {
  skip_without_torch()
  make <- function(...) torch::with_torch_manual_seed(nn_convlstm(1, c(3, 2), 3, ...), seed = 1)
  x <- torch::torch_rand(4, 3, 1, 5, 5)
  lists <- make()(x)
  expect_close(make(returns = "sequence")(x), lists[[1]][[2]], 0)
  expect_close(make(returns = "last")(x), lists[[2]][[2]][[1]], 0)
  expect_input_error(make(returns = "all"), "`returns` must be")
  expect_input_error(make(returns = "last", outputs = "none"), "`outputs` is only for")

  skip_if_not_installed("luz")
  module <- luz::setup(nn_convlstm, torch::nn_mse_loss(), torch::optim_adam)
  module <- luz::set_hparams(module, input_dim = 1, hidden_dims = 2, kernel_sizes = 3, returns = "last")
  fitted <- luz::fit(module, list(x, torch::torch_rand(4, 2, 5, 5)), epochs = 1, verbose = FALSE)
  expect_equal(stats::predict(fitted, x)$shape, c(4, 2, 5, 5))
})
