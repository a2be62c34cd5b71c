test_that("a fit on the card equals one on the CPU, and its memory is counted", {
  skip_without_card_allocator()
  run <- function(device) withr::with_seed(1, tiny_fit(wave(), window = 3, epochs = 4, device = device))
  launches <- card_counts()[["launches"]]
  fit <- run("cuda")
  expect_gt(card_counts()[["launches"]], launches)
  expect_equal(fit$weights, run("cpu")$weights, tolerance = 1e-4)
  expect_equal(
    predict(fit, wave(), horizon = 2, device = "cuda"),
    predict(fit, wave(), horizon = 2),
    tolerance = 1e-4
  )
  report <- mem_report(fit)
  expect_output(print(report), "on cuda:0 \\(managed; exact\\)")
  expect_true(report$peak[[2]] > 0 && report$peak[[4]] == report$peak[[2]])
})

test_that("the memory functions see the card", {
  skip_without_card_allocator()
  tiny_fit(device = "cuda")
  stats <- mem_stats()
  expect_equal(stats[c("device", "sampled")], list(device = "cuda:0", sampled = FALSE))
  expect_equal(as.double(stats$total - stats$free - stats$reserved), 200 * mib)
  expect_true(mem_release() > 0)
  local_mem_manage(limit = mem_stats()$reserved + mib)
  error <- expect_error(tiny_fit(hidden_dims = c(256, 1), device = "cuda"), class = "torchmem_error_memory")
  expect_equal(mem_explain(error)[c("device", "cause")], list(device = "cuda", cause = "limit"))
})

test_that("a card that the user has not used gets no context", {
  skip_without_card_allocator()
  contexts <- in_new_session(env = c(TORCHMEM_CARDS = "2"), {
    library(torchmem)
    mem_manage(limit = "1 GiB")
    convlstm_fit(moving_beams(2), hidden_dims = 1, epochs = 1, device = "cuda:1", progress = FALSE)
    mem_epoch()
    gc()
    list(mem_stats(), mem_report(), torchmem_sitrep(), mem_release(), mem_unmanage())
    .C(getNativeSymbolInfo("card_counts", dyn.load(Sys.getenv("TORCHMEM_CARD"))), double(6))[[1]][5:6]
  })
  expect_equal(contexts, c(0, 1))
})

test_that("nothing hangs, on a roomy card or a nearly full one, managed or not", {
  skip_without_card()
  skip_without_torch()
  results <- in_new_session(env = c(TORCHMEM_CARD_MIB = "1000"), {
    library(torchmem)
    block <- function() {
      torch::nn_sequential(torch::nn_linear(64, 512), torch::nn_tanh(), torch::nn_linear(512, 64))
    }
    model <- torch::nn_sequential(block(), block())$to(device = "cuda")
    x <- torch::torch_randn(4096, 64, device = "cuda")
    loss_fn <- function(x) model(x)$square()$mean()
    tools <- list(
      checkpoint = function() nn_checkpoint(model)(x)$sum()$backward(),
      microbatch = function() mem_microbatch(x, loss_fn, model$parameters),
      both = function() mem_microbatch(x, function(x) nn_checkpoint(model)(x)$mean(), model$parameters),
      estimate = function() mem_estimate(model, x),
      profile = function() mem_profile(model, x[1:512, ]),
      second = function() {
        convlstm <- nn_convlstm(1, 16, 3)$to(device = "cuda")
        frames <- torch::torch_randn(4, 3, 1, 32, 32, device = "cuda", requires_grad = TRUE)
        loss <- convlstm(frames)[[2]][[1]][[1]]$sum()
        # Where the allocators are R torch's, its own autograd_grad() can hang with or without torchmem.
        slope <- asNamespace("torchmem")$safe_autograd_grad(loss, frames, create_graph = TRUE)[[1]]
        slope$square()$sum()$backward()
      }
    )
    if (requireNamespace("luz", quietly = TRUE)) {
      tools$luz <- function() {
        module <- torch::nn_module(initialize = function() self$net <- block(), forward = function(x) {
          self$net(x)
        })
        setup <- luz::setup(module, loss = torch::nnf_mse_loss, optimizer = torch::optim_adam)
        data <- torch::dataloader(torch::tensor_dataset(x[1:8, ]$cpu(), x[1:8, ]$cpu()), batch_size = 4)
        luz::fit(setup, data, epochs = 1, callbacks = list(luz_callback_memory()), verbose = FALSE)
      }
    }
    outcomes <- NULL
    for (ballast in c(0, 680)) {
      held <- torch::torch_empty(ballast * 2^18, device = "cuda")
      for (managed in c(FALSE, TRUE)) {
        if (managed) {
          mem_manage()
        } else {
          mem_unmanage()
        }
        outcomes <- rbind(
          outcomes,
          vapply(tools, FUN.VALUE = "", function(tool) {
            mem_release()
            torch::torch_empty(60 * 2^18, device = "cuda") # garbage, which is in the way on the full card
            refusal <- rlang::catch_cnd(tool(), "torchmem_error_build")
            if (is.null(refusal)) "finished" else "refused"
          })
        )
      }
    }
    outcomes
  })
  refused <- if (!the$build$cpu_allocator) c("checkpoint", "both")
  refused <- c(refused, if (!the$build$cuda_allocator) c("estimate", "profile"))
  expect_equal(
    unique(results)[1, ] == "refused",
    stats::setNames(colnames(results) %in% refused, colnames(results))
  )
  expect_equal(nrow(unique(results)), 1)
})

test_that("a warm step of nn_convlstm() neither waits for the card nor allocates on it", {
  skip_without_card_allocator()
  skip_without_torch()
  x <- torch::torch_rand(8, 10, 1, 24, 24, device = "cuda")
  for (memory in memory_modes) {
    model <- nn_convlstm(1, c(32, 1), 3, memory = memory)$to(device = "cuda")
    step <- function() {
      model(x, lengths = c(3, rep(10, 7)))[[2]][[2]][[1]]$square()$mean()$backward()
      native_collect(full = FALSE)
    }
    replicate(3, step())
    before <- card_counts()
    replicate(3, step())
    expect_equal(
      (card_counts() - before)[c("synchronisations", "mallocs")],
      c(synchronisations = 0, mallocs = 0)
    )
  }
})

test_that("the tutorial's shape is lean on the card, as mem_estimate() foresees", {
  skip_without_card_allocator()
  skip_without_torch()
  peak <- function(model, batch) {
    base <- live_bytes("cuda")
    x <- torch::torch_rand(batch, 5, 1, 24, 24, device = "cuda")
    optimizer <- torch::optim_adam(model$to(device = "cuda")$parameters)
    with_mem_manage(
      for (step in seq_len(if (batch == 100) 2 else 7)) {
        optimizer$zero_grad()
        last_state_loss(model, x)$backward()
        optimizer$step()
      }
    )
    max(as.double(mem_report(by = "step", device = "cuda")$peak)) - base
  }
  by_hand <- peak(models$handwritten_convlstm(1, c(64, 1), 3), 20)
  for (memory in c("store", "recompute")) {
    fused <- function() nn_convlstm(1, c(64, 1), 3, memory = memory)
    expect_lt(peak(fused(), 20), 0.75 * by_hand)
    measured <- peak(fused(), 100)
    expect_lte(measured, c(store = 650, recompute = 260)[[memory]] * mib)
    # The estimate counts the outputs as garbage, which a collection in backward may have freed.
    estimate <- as.double(mem_estimate(fused(), c(100, 5, 1, 24, 24), device = "cuda")$peak)
    expect_gt(estimate, 0.95 * measured)
    expect_lt(estimate, 1.2 * measured)
  }
})

test_that("mem_manage() alone keeps loops on the card flat, with or without backward", {
  skip_without_torch_counters()
  model <- models$mlp(hidden = 4000)$to(device = "cuda")
  optimizer <- torch::optim_sgd(model$parameters, lr = 0.001)
  x <- torch::torch_randn(2500, 100, device = "cuda")
  mem_release()
  base <- as.double(mem_stats()$reserved)
  with_mem_manage(
    for (step in 1:20) {
      train_step(model, optimizer, x)
    }
  )
  expect_equal(mem_report(by = "step")$step, 1:20)
  expect_lt(as.double(mem_stats()$reserved) - base, 400 * mib)
  with_mem_manage(torch::with_no_grad(
    for (step in 1:40) {
      model(x)
    }
  ))
  expect_lt(as.double(mem_stats()$reserved) - base, 800 * mib)
})

test_that("the card's figures are torch's own", {
  skip_without_torch_counters()
  kept <- new_mib(3, device = "cuda")
  new_mib(50, device = "cuda")
  gc()
  theirs <- torch::cuda_memory_stats()
  ours <- mem_stats()
  expect_equal(
    as.double(c(ours$allocated, ours$reserved, ours$split, ours$cache_released)),
    with(
      theirs,
      c(
        allocated_bytes$all$current,
        reserved_bytes$all$current,
        inactive_split_bytes$all$current,
        reserved_bytes$all$freed
      )
    ),
    tolerance = 1e-3
  )
  expect_equal(kept$device$type, "cuda")
})
