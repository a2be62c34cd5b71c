holders_of <- function(...) {
  rows <- mem_holders(Inf, "cpu", env = rlang::env(...), seconds = 60)[]
  rownames(rows) <- rows$name
  rows
}

in_mib <- function(size) round(as.double(size) / mib, 1)

test_that("a storage counts once, whole, and for the variable with the most tensors", {
  skip_without_torch()
  base <- new_mib(8)
  rows <- holders_of(all = list(base[5:9], base[1:2], new_mib(1)), one = base, none = torch::torch_empty(0))
  expect_equal(rows$name, c("all", "one"))
  expect_equal(in_mib(c(rows$size, rows$shared)), c(9, 0, 0, 8))
  expect_equal(rows$shared_with, c(NA, "all"))
})

test_that("a module has its weights and gradients, and an optimizer its state", {
  skip_without_torch()
  model <- torch::nn_sequential(torch::nn_linear(512, 512, bias = FALSE))
  optimizer <- torch::optim_adam(model$parameters)
  train_step(model, optimizer, torch::torch_ones(1, 512))
  rows <- holders_of(optimizer = optimizer, model = model)
  expect_equal(in_mib(rows[c("model", "optimizer"), "size"]), c(2, 2))

  layer <- model[[1]]
  layer$history <- list(new_mib(10), new_mib(10))
  expect_equal(holders_of(model = model)$part, "model$`0`$history")
})

test_that("a part is code that gives it, and names stay text", {
  skip_without_torch()
  remember <- function(cache) function() cache
  env <- rlang::env(`{stop()}` = list(1, list(`a b` = structure(1, f = remember(new_mib(2))))))
  environment(attr(env[["{stop()}"]][[2]][[1]], "f"))$cache
  rows <- mem_holders(env = env, device = "cpu")
  expect_equal(eval(str2lang(rows$part), env)$numel(), 2 * mib / 4)
  expect_output(print(rows), "{stop()}", fixed = TRUE)
})

test_that("a total holds what dropping it frees, through the graph of its steps", {
  skip_unless_full()
  blocks <- list(
    plain = function(x) x$tanh(),
    in_place_on_view = function(x) x[, 1:100]$sigmoid_(),
    indexed = function(x) x[x > 0],
    convlstm = local({
      layer <- nn_convlstm(1, 2, 3)
      function(x) layer(x$view(c(8, 4, 1, 32, 32)))[[1]][[1]]
    })
  )
  model <- torch::nn_linear(256, 256)
  optimizer <- torch::optim_sgd(model$parameters, 0.01)
  for (block in blocks) {
    total <- 0
    for (step in 1:6) {
      # The update changes in place a weight that the earlier graphs have saved.
      train_step(model, optimizer, torch::torch_ones(1, 256))
      total <- total + block(model(torch::torch_randn(128, 256)))$mean()
    }
    row <- holders_of(total = total, model = model, block = block)["total", ]
    expect_equal(c(row$steps, row$partial), c(6, FALSE))
    before <- live_bytes()
    total <- NULL
    expect_equal(as.double(row$size), before - live_bytes(), tolerance = 0.001)
  }
})

test_that("a graph that backward has freed holds nothing, and a look leaves a graph as it was", {
  skip_unless_full()
  weight <- torch::torch_ones(mib / 4, requires_grad = TRUE)
  loss <- (weight * 2)$exp()$sum()
  expect_equal(in_mib(holders_of(loss = loss, weight = weight)["loss", "graph"]), 1)
  loss$backward()
  expect_equal(weight$grad[1]$item(), 2 * exp(2), tolerance = 1e-6)
  expect_equal(in_mib(holders_of(loss = loss, weight = weight)[c("loss", "weight"), "size"]), c(0, 2))
})

test_that("what cannot be seen is said", {
  skip_without_torch()
  double <- torch::autograd_function(function(ctx, x) x * 2, function(ctx, gradient) list(x = gradient * 2))
  rows <- mem_holders(
    device = "cpu",
    env = rlang::env(y = double(torch::torch_ones(1, requires_grad = TRUE))$exp())
  )
  expect_true(rows$partial)
  expect_equal(rows$operations, 2)
  expect_equal(is.na(rows$steps), !the$build$cpu_allocator)
  expect_output(print(rows), "more behind `y`")
})

test_that("bad arguments are refused", {
  expect_input_error(mem_holders(0), "`n` must be at least 1")
  expect_input_error(mem_holders(env = list()), "must be an environment")
  expect_input_error(mem_holders(seconds = 0), "`seconds` must be above 0")
})

test_that("a graph counts what its hooks hold in memory", {
  skip_unless_full()
  weight <- new_mib(1)$zero_()$requires_grad_()
  chain <- function(x) x$sin()$sin()$sin()$sum()
  graph_mib <- function(loss) {
    rows <- mem_holders(Inf, "cpu", env = rlang::env(loss = loss, weight = weight), seconds = 60)
    in_mib(rows$size[rows$name == "loss"])
  }
  expect_equal(graph_mib(with_mem_manage(chain(weight), device = "cpu", spill = TRUE)), 2)
  expect_equal(graph_mib(nn_checkpoint(torch::nn_module(forward = chain)())(weight$exp())), 1)
})
