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

test_that("a leak is found in a loop that has epochs but no steps", {
  skip_unless_full()
  kept <- rlang::env(total = 0)
  found <- diagnose_loop(steps = 32, function(step, model, optimizer) {
    if (step <= 20) {
      train_step(model, optimizer, rows(20))
    } else {
      kept$total <- kept$total + model(rows(500))$mean()
      mem_epoch()
    }
  })
  expect_equal(found$cause, "leak")
  expect_match(found$evidence[[1]], "at epoch 12")
})

test_that("a real loop of each kind is named rightly, from what this build's policy and recorder make of it", {
  skip_unless_full()
  # In a new session, R's own collections do not depend on the tests that came before.
  records <- rlang::inject(in_new_session({
    loops <- new.env(parent = asNamespace("torchmem"))
    sys.source(!!normalizePath(test_path("helper-loops.R")), loops)
    torch::torch_set_num_threads(1)
    lapply(seq_along(loops$loop_kinds), loops$record_loop)
  }))
  verdicts <- judge_loops(records)
  expect_setequal(verdicts$kind, names(loop_kinds))
  expect_equal(stats::setNames(verdicts$named, verdicts$kind), stats::setNames(verdicts$cause, verdicts$kind))
  recovered <- records[[match("recovered", verdicts$kind)]]$report
  expect_match(mem_diagnose(recovered)$evidence, "In 1 step.*a retry", all = FALSE)
})

test_that("real loops are told apart from sampled figures too", {
  skip_without_torch()
  skip_unless_portable()
  kept <- new.env()
  cause <- function(keep, managed = TRUE) {
    on.exit(kept$tensors <- NULL)
    diagnose_loop(steps = 16, managed = managed, function(step, model, optimizer) {
      train_step(model, optimizer, rows(20))
      kept$tensors <- c(if (keep) kept$tensors, torch::torch_ones(40 * mib / 4))
      if (!managed) mem_step()
    })$cause
  }
  expect_equal(c(cause(FALSE), cause(TRUE), cause(FALSE, managed = FALSE)), c("healthy", "leak", "garbage"))
})

# This judges the rules alone, also where R torch's runtime is missing.
test_that("of the stored loops, 95% are named rightly and every climb is reported", {
  records <- readRDS(test_path("fixtures", "loops.rds"))
  verdicts <- judge_loops(records)
  expect_setequal(verdicts$kind, names(loop_kinds))
  expect_gte(mean(verdicts$named == verdicts$cause), 0.95)
  for (record in records[verdicts$cause %in% c("leak", "resident")]) {
    expect_match(diagnose_report(record$report, record$settled)$evidence, "grew from", all = FALSE)
  }
})

# A report in which each step leaves `kept` MiB. `columns` are in MiB too.
made_report <- function(kept, ..., exact = 0, managed = 1, about = list()) {
  sizes <- utils::modifyList(list(peak = kept, allocated = kept, kept = kept, limit = Inf), list(...))
  steps <- data.frame(step = seq_along(kept), steps = 1, exact, managed, lapply(sizes, `*`, mib))
  steps[setdiff(c(step_columns, step_internals), names(steps))] <- 0
  usual <- list(device = "cpu", managed = TRUE, steps = steps, capacity = 2800 * mib, total = 3072 * mib)
  new_report(public_steps(steps), "step", utils::modifyList(usual, about))
}

cause_of <- function(report, settled = NULL) {
  diagnose_report(report, if (!is.null(settled)) c(before = settled, after = settled) * mib)$cause
}

test_that("a climb is a leak wherever it starts, but a jump or a history that fills is not", {
  for (start in c(1, 50, 92)) {
    expect_equal(cause_of(made_report(30 + 10 * pmax(1:100 - start, 0), exact = 1)), "leak")
  }
  stopped <- mem_diagnose(made_report(30 + 10 * pmin(pmax(1:100 - 30, 0), 20), exact = 1))
  expect_equal(
    stopped[c("cause", "growth", "steps_left")],
    list(cause = "leak", growth = new_bytes(10 * mib), steps_left = Inf)
  )
  expect_equal(cause_of(made_report(rep(c(30, 200, 400), each = 20), exact = 1)), "healthy")

  filled <- 30 + 10 * pmin(1:100, 40)
  history <- mem_diagnose(made_report(filled, backward = 8, exact = 1))
  expect_equal(history$cause, "healthy")
  expect_match(history$evidence, "grew from .* and then stayed level", all = FALSE)
  expect_equal(cause_of(made_report(filled, backward = 1, exact = 1)), "leak")

  filling <- function(backward) mem_diagnose(made_report(filled[1:30], backward = backward, exact = 1))$evidence
  expect_match(filling(8), "may be its history", all = FALSE)
  expect_no_match(filling(1), "history")
})

test_that("growth that nothing proves is neither a leak nor steady", {
  expect_equal(cause_of(made_report(10 * 1:30, managed = 0)), "unknown")
  expect_equal(cause_of(made_report(10 * 1:30, managed = 0), settled = 10), "garbage")
  expect_equal(cause_of(made_report(rep(30, 20)), settled = 350), "unknown")
})

test_that("a process that grows without its tensors is named", {
  expect_equal(cause_of(made_report(rep(30, 40), resident = 400 + 5 * 1:40)), "resident")
  expect_equal(cause_of(made_report(rep(30, 40), resident = 400 + 20 * pmin(1:40, 10))), "healthy")
})

test_that("sampled figures are held to what they can show", {
  sampled <- function(kept) mem_diagnose(made_report(kept, exact = 1, about = list(sampled = TRUE)))
  drifting <- sampled(400 + 0.2 * 1:40)
  expect_equal(drifting$cause, "healthy")
  expect_match(drifting$evidence, "samples of the whole process", all = FALSE)
  expect_match(sampled(400 + 10 * 1:40)$evidence[[1]], "^The process grew")
})

test_that("a GPU's failures are told apart, as they are from a message", {
  causes <- function(kept, split, capacity = 2800) {
    about <- list(device = "cuda:0", capacity = capacity * mib)
    message <- sprintf(
      "CUDA out of memory. Tried to allocate 500 MiB (GPU 0; 3 GiB total capacity; %d MiB already allocated;
       %d MiB free; %d MiB reserved in total by PyTorch)",
      kept,
      capacity - kept - split,
      kept + split
    )
    unique(c(
      cause_of(made_report(kept, split = split, refused = 500, about = about)),
      mem_explain(message)$cause
    ))
  }
  expect_equal(causes(kept = 1000, split = 1500), "fragmentation")
  expect_equal(causes(kept = 600, split = 10, capacity = 900), "other_process")
  expect_equal(causes(kept = 2600, split = 50), "full")
})

test_that("an empty report is unknown, and anything else is refused", {
  mem_report(reset = TRUE)
  expect_equal(mem_diagnose()$cause, "unknown")
  expect_input_error(mem_diagnose(data.frame()), "whole report")
})
