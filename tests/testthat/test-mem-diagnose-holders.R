test_that("a suspect matches the growth, and what a loop gathered comes before what it was given", {
  rows <- data.frame(
    size = c(5000, 100, 100, 100, 70, 30, 1),
    weights = c(0, 0, 100, 0, 0, 0, 0),
    storages = c(1, 2, 50, 50, 20, 20, 20),
    steps = c(0, 0, 0, 0, 0, 12, 0),
    is_optimizer = c(FALSE, FALSE, FALSE, TRUE, FALSE, FALSE, FALSE)
  )
  expect_equal(leak_suspects(rows, 100, 0), c(6, 5))
  expect_equal(leak_suspects(rows[1:3, ], 100, 0), 2)
  expect_length(leak_suspects(rows[c(1, 3, 7), ], 100, 0), 0)
  expect_length(leak_suspects(rows, 0, 0), 0)
})

test_that("a total is named, and not the larger data, but only for the loop that has just run", {
  skip_without_torch()
  mem_release("cpu")
  data <- new_mib(300)
  weight <- torch::torch_ones(1, requires_grad = TRUE)
  total <- 0
  with_mem_manage(device = "cpu", {
    for (step in 1:12) {
      total <- total + (torch::torch_ones(12 * mib / 4) * weight)$mean()
      mem_step()
    }
  })
  report <- mem_report(device = "cpu")
  found <- mem_diagnose(report)
  expect_equal(found[c("cause", "holders")], list(cause = "leak", holders = "total"))
  said <- if (the$build$cpu_allocator) {
    "144 MiB, through the graph of 12 steps."
  } else {
    "the longest graph, of 36"
  }
  expect_match(found$evidence, paste0("^`total` holds .*", said), all = FALSE)

  attr(report, "about")$log <- "another session's"
  for (other in list(report, mem_report(test_path("fixtures", "killed-1.tsv")))) {
    expect_no_match(mem_diagnose(other)$evidence, "total|variable")
  }
})

test_that("a list in an environment is named, with whatever else holds it", {
  skip_unless_full()
  mem_release("cpu")
  train <- function() {
    state <- rlang::env(emptyenv(), outputs = list())
    with_mem_manage(
      for (step in 1:12) {
        state$outputs[[step]] <- new_mib(2)
        mem_step()
      }
    )
    copy <- state$outputs[-1]
    mem_diagnose(mem_report(device = "cpu"))
  }
  said <- paste(
    "`state` in train() holds 24.0 MiB, in 12 tensors. Most of that is in state$outputs.",
    "Most of it is also held by `copy` in train()."
  )
  expect_contains(train()$evidence, said)
})

test_that("the history of L-BFGS is no leak, even while it fills", {
  skip_unless_full()
  torch::torch_manual_seed(1)
  model <- torch::nn_sequential(torch::nn_linear(64, 4096), torch::nn_tanh(), torch::nn_linear(4096, 1))
  x <- torch::torch_randn(256, 64)
  y <- torch::torch_randn(256, 1)
  optimizer <- torch::optim_lbfgs(model$parameters, history_size = 40, tolerance_change = 0, tolerance_grad = 0)
  local_mem_manage(device = "cpu", reset = TRUE)
  optimizer$step(function() {
    optimizer$zero_grad()
    loss <- torch::nnf_mse_loss(model(x), y)
    loss$backward()
    loss
  })
  found <- mem_diagnose(mem_report(device = "cpu"))
  expect_equal(found$holders, "optimizer")
  expect_equal(found$cause, "healthy")
  expect_match(found$evidence, "history", all = FALSE)
})
