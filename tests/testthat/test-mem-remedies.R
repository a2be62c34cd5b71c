# A census of a step with 10 MiB of weights, all of which Adam trains. Sizes are in MiB.
made_census <- function(phase, ..., sizes = list()) {
  sizes <- utils::modifyList(
    list(
      size = 1,
      weights = 10,
      gradients = 0,
      optimizer = 0,
      activations = 0,
      largest = 0,
      held = 0,
      working = 0
    ),
    sizes
  )
  census <- list(
    phase = phase,
    is_refused = TRUE,
    allocated = mib * sum(unlist(sizes[setdiff(names(sizes), c("size", "largest"))])),
    passes = 0,
    trainable = 10 * mib,
    largest_weight = mib / 2,
    optimizers = list(list(
      trains = 10 * mib,
      largest = mib / 2,
      state = 2,
      temporaries = 2,
      is_hidden = FALSE
    )),
    batch = 64,
    module = "model",
    uses = 1,
    has_hidden_graph = FALSE,
    progress = 1,
    is_in_eval_mode = FALSE,
    is_named_as_inference = FALSE,
    is_training_site = FALSE,
    mentions_backward = TRUE
  )
  changes <- list(...)
  c(replace(census, names(changes), changes), lapply(sizes, `*`, mib))
}

ranked <- function(census, room, can_spill = TRUE) {
  remedies <- rank_remedies(census, step_needs(census, split_census(census)), room * mib, can_spill)
  remedy_table(remedies, vapply(remedies, remedy_text, "", census, TRUE))
}

deep <- function(..., activations = 90) {
  made_census("forward", ..., sizes = list(activations = activations, largest = 1))
}

test_that("state that does not fit gets spilling or the mildest optimizer, and nothing about activations", {
  census <- made_census("update", sizes = list(gradients = 10, optimizer = 5))
  expect_equal(ranked(census, 26)$remedy, c("spill", "optimizer", "freeze"))
  expect_false("spill" %in% with(ranked(census, 1), remedy[fits]))
  expect_equal(ranked(census, 35, can_spill = FALSE)$parameters[[1]], list(optimizer = "optim_rmsprop"))
  remedies <- ranked(census, 26, can_spill = FALSE)
  expect_equal(remedies$parameters, list(list(optimizer = "optim_sgd"), list(frozen_share = 0.75)))
  expect_equal(as.double(remedies$saves[[1]]), 20.5 * mib)
  expect_equal(
    ranked(census, 18, can_spill = FALSE)[c("remedy", "fits")],
    data.frame(remedy = c("freeze", "optimizer"), fits = c(TRUE, FALSE))
  )
})

test_that("the state that a first forward pass has yet to meet is counted", {
  remedies <- ranked(deep(activations = 20, progress = 0.5), 30, can_spill = FALSE)
  expect_match(remedies$remedy[[1]], "^(optimizer|freeze)[+]")
  expect_equal(remedies$fits, seq_len(nrow(remedies)) == 1)
  expect_false(is.unsorted(rev(as.double(remedies$saves[-1]))))
})

test_that("activations get spilling where there is any, and else pieces that fit", {
  expect_equal(ranked(deep(), 100)$remedy[1:3], c("spill", "microbatch", "smaller_batch"))
  expect_equal(ranked(deep(), 100, can_spill = FALSE)$parameters[[1]]$size, 16)
  expect_equal(ranked(deep(), 4)$remedy[[1]], "spill+microbatch")
  expect_no_match(ranked(deep(batch = 1), 100)$remedy, "batch")
})

test_that("a checkpoint is advised for repeated blocks, by their share of the activations", {
  blocks <- function(share) {
    list(path = "model$blocks", class = "block", count = 10, share = share, input = mib)
  }
  first <- ranked(deep(batch = 1, blocks = blocks(1)), 100, can_spill = FALSE)[1, ]
  expect_equal(as.double(first$saves), (91 - 9.1 - 10) * mib, tolerance = 1e-6)
  expect_match(first$advice, "each of the 10 `block` modules of `model$blocks`", fixed = TRUE)
  expect_no_match(ranked(deep(blocks = blocks(0.05)), 100)$remedy, "checkpoint")
  expect_no_match(ranked(deep(), 100)$remedy, "checkpoint")
})

test_that("with_no_grad() comes first only where the graph seems to be of no use", {
  first <- function(...) ranked(deep(...), 100)$remedy[[1]]
  expect_equal(first(is_in_eval_mode = TRUE), "no_grad")
  expect_equal(first(passes = 9, uses = 30), "no_grad")
  expect_equal(first(passes = 9, is_named_as_inference = TRUE), "no_grad")
  expect_equal(first(optimizers = list(), mentions_backward = FALSE), "no_grad")
  expect_equal(first(passes = 9, uses = 30, is_training_site = TRUE), "spill")
  expect_equal(first(uses = 30), "spill")
  expect_equal(first(optimizers = list()), "spill")
  expect_equal(utils::tail(ranked(deep(mentions_backward = FALSE), 100)$remedy, 1), "no_grad")
})

test_that("a broadcast is a fault if one side only lacks a dimension", {
  with_shapes <- function(a, b) {
    broadcast <- list(shapes = list(a, b), result = widening_broadcast(a, b), size = 95 * mib)
    ranked(made_census("forward", broadcast = broadcast, sizes = list(size = 95)), 100)$remedy
  }
  expect_equal(with_shapes(c(5000, 1), 5000), "broadcast")
  expect_equal(with_shapes(c(50, 1, 100, 100), c(50, 100, 100)), "broadcast")
  expect_no_match(with_shapes(c(5000, 1), c(1, 5000)), "broadcast")
  expect_null(widening_broadcast(c(5000, 20), 20))
  expect_null(widening_broadcast(c(5000, 20), c(20, 5000)))
})

test_that("data is released by name, and memory that no search found is not taken to shrink with the batch", {
  census <- made_census(
    "update",
    largest_held = c(images = 50 * mib),
    sizes = list(gradients = 10, held = 50)
  )
  expect_equal(ranked(census, 65, can_spill = FALSE)$parameters[[1]], list(variable = "images"))
  expect_no_match(ranked(made_census("backward", allocated = 60 * mib), 60)$remedy, "batch")
})

test_that("following the first remedy makes a failing loop finish", {
  skip_unless_full()
  wanted <- c(optimizer_state = "spill", sampling = "no_grad", broadcast = "broadcast")
  results <- rlang::inject(in_new_session({
    source(!!normalizePath(test_path("helper-failures.R")))
    torch::torch_set_num_threads(1)
    do.call(rbind, Map(failures$judge, 1:3, !!names(wanted)))
  }))
  expect_equal(results$remedy, unname(wanted))
  expect_equal(results$finishes, rep(TRUE, 3))
})
