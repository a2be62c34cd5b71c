test_that("every way to start a backward pass ends a step, and a gradient penalty does not", {
  skip_without_torch()
  weight <- torch::torch_ones(1, requires_grad = TRUE)
  with_mem_manage({
    weight$exp()$backward()
    torch::autograd_backward(weight$exp())
    torch::autograd_grad(weight$exp(), weight)
    torch::autograd_grad(weight$exp(), weight, create_graph = TRUE)[[1]]$backward()
    expect_error(weight$expand(2)$backward(), "scalar outputs")
  })
  expect_equal(mem_report(by = "step", device = "cpu")$step, 1:4)
  expect_equal(weight$grad$item(), 3 * exp(1), tolerance = 1e-6)
})

test_that("a loop collects without mem_step(), whether or not it has a backward pass", {
  skip_without_torch()
  weight <- torch::torch_ones(10 * mib, requires_grad = TRUE) # 40 MiB
  for (use in list(function(loss) loss$backward(), identity)) {
    before <- mem_stats("cpu")$garbage_freed
    with_mem_manage(
      for (step in 1:12) {
        use(weight$neg()$sum())
      }
    )
    expect_true(mem_stats("cpu")$garbage_freed - before > "200 MiB")
  }
})

test_that("mem_unmanage() leaves R torch as it found it", {
  skip_without_torch()
  entries <- function() mget(backward_entries, asNamespace("torch"))
  before <- entries()
  mem_manage()
  mem_manage()
  expect_equal(identical(entries(), before), the$build$cpu_allocator)
  mem_unmanage()
  expect_identical(entries(), before)
  expect_true(all(vapply(backward_entries, bindingIsLocked, TRUE, asNamespace("torch"))))
  collections <- mem_stats("cpu")$collections
  replicate(8, torch::torch_ones(10 * mib)$numel())
  expect_equal(mem_stats("cpu")$collections, collections)
})

test_that("a failed allocation in backward is an error, and not a hang", {
  skip_without_torch()
  outcomes <- in_new_session({
    library(torchmem)
    weight <- torch::torch_ones(1, requires_grad = TRUE)
    # Its gradient would take 256 TiB.
    loss_fn <- function(x) weight$expand(2^46)[1] * x$sum()
    lapply(c(FALSE, TRUE), function(managed) {
      if (managed) {
        mem_manage()
      }
      class(rlang::catch_cnd(mem_microbatch(torch::torch_ones(2), loss_fn, weight)))[[1]]
    })
  })
  expect_equal(unlist(outcomes), rep("torchmem_error_memory", 2))
})

test_that("a pass whose error R torch has dropped counts as out of memory", {
  skip_without_torch()
  failures <- 1
  original <- torch::autograd_grad
  local_mocked_bindings(
    autograd_grad = function(...) if ((failures <<- failures - 1) >= 0) list() else original(...),
    .package = "torch"
  )
  model <- torch::nn_linear(1, 1, bias = FALSE)
  x <- torch::torch_tensor(matrix(c(1, 2, 3, 6)))
  loss <- mem_microbatch(x, function(x) model(x)$mean(), model$parameters)
  expect_equal(attr(loss, "size"), 2)
  expect_equal(model$weight$grad$item(), 3)

  failures <- Inf
  error <- expect_error(safe_autograd_grad(model(x)$sum(), model$weight), class = "torchmem_error_memory")
  expect_true(is_out_of_memory(simpleError(conditionMessage(error))))
})

test_that("a pass that runs out of memory leaves none of its graph behind", {
  skip_unless_full()
  weight <- torch::torch_ones(mib, requires_grad = TRUE)
  two_branches <- function() {
    waiting <- (weight * 2)$sin()$sin()$sum()
    # Backward starts with the newer branch, whose gradient takes 320 MiB.
    waiting + weight[1]$expand(c(8 * mib, 10))$select(2, 1)$sum()
  }
  before <- live_bytes()
  local_mem_manage(before + 100 * mib, "cpu")
  expect_match(tryCatch(two_branches()$backward(), error = conditionMessage), "allocate 320.00 MiB")
  expect_equal(live_bytes(), before)
})

test_that("values and errors come back from inside a pass, which counts as one", {
  skip_without_torch()
  expect_equal(backward_depth(), 0)
  expect_equal(inside_backward(backward_depth()), 1)
  expect_equal(with_mem_manage(inside_backward(inside_backward(backward_depth()))), 2)
  expect_error(inside_backward(rlang::abort("no", class = "mine")), class = "mine")
})

test_that("checkpoints nest deeper than R torch has workers", {
  skip_without_torch()
  gradient <- in_new_session({
    model <- torch::nn_linear(2, 1)
    for (level in 1:7) {
      model <- torchmem::nn_checkpoint(torch::nn_sequential(model))
    }
    model(torch::torch_tensor(c(2, 3)))$sum()$backward()
    as.double(model$parameters[[1]]$grad)
  })
  expect_equal(gradient, c(2, 3))
})
