# Real loops that run out of memory, for judging the advice by following it. A seed decides everything about one.
# tools/dev/judge-advice.R runs many of them.
#
# This is a user's code, so it is made in a child of the global environment: torchmem does not name its own calls.
failures <- local(envir = new.env(parent = globalenv()), {
  pick <- function(...) list(...)[[sample.int(...length(), 1)]]

  # `wrap` is applied to each block.
  stack_of <- function(first, block, count, last, wrap) {
    torch::nn_module(
      "network",
      initialize = function() {
        self$first <- first
        self$blocks <- torch::nn_module_list(lapply(seq_len(count), function(i) wrap(block())))
        self$last <- last
      },
      forward = function(x) {
        x <- self$first(x)
        for (i in seq_along(self$blocks)) {
          x <- x + self$blocks[[i]](x)
        }
        self$last(x)$flatten(start_dim = 2)$mean(2, keepdim = TRUE)
      }
    )()
  }

  # Each gives the shape of a sample, and a function that makes the model. A `heavy` one has large weights.
  families <- list(
    dense = function(heavy, count = pick(4, 6, 9), width = if (heavy) pick(256, 384) else pick(24, 48)) {
      activation <- pick(torch::nn_relu, torch::nn_gelu, torch::nn_tanh)
      block <- function() {
        torch::nn_sequential(
          torch::nn_layer_norm(width),
          torch::nn_linear(width, 2 * width),
          activation(),
          torch::nn_linear(2 * width, width)
        )
      }
      list(shape = 20, make = function(wrap) {
        stack_of(torch::nn_linear(20, width), block, count, torch::nn_linear(width, 1), wrap)
      })
    },
    convolutional = function(heavy, count = pick(5, 8), width = if (heavy) pick(160, 200) else pick(8, 12)) {
      block <- function() {
        torch::nn_sequential(
          torch::nn_conv2d(width, width, 3, padding = 1),
          torch::nn_group_norm(2, width),
          torch::nn_relu()
        )
      }
      list(shape = c(3, rep(if (heavy) 3 else pick(16, 32), 2)), make = function(wrap) {
        stack_of(torch::nn_conv2d(3, width, 1), block, count, torch::nn_conv2d(width, 1, 1), wrap)
      })
    },
    attention = function(heavy, count = pick(4, 6), width = if (heavy) 256 else pick(16, 32)) {
      block <- torch::nn_module(
        "attention",
        initialize = function() {
          self$qkv <- torch::nn_linear(width, 3 * width)
          self$out <- torch::nn_linear(width, width)
        },
        forward = function(x) {
          parts <- self$qkv(x)$chunk(3, dim = 3)
          scores <- torch::nnf_softmax(parts[[1]]$matmul(parts[[2]]$transpose(2, 3)) / sqrt(width), dim = 3)
          self$out(scores$matmul(parts[[3]]))
        }
      )
      list(shape = c(if (heavy) 4 else pick(32, 96), 8), make = function(wrap) {
        stack_of(torch::nn_linear(8, width), block, count, torch::nn_linear(width, 1), wrap)
      })
    },
    recurrent = function(heavy, layer = pick(torch::nn_lstm, torch::nn_gru), width = if (heavy) 200 else 24) {
      network <- torch::nn_module(
        "network",
        initialize = function() {
          self$rnn <- layer(8, width, num_layers = if (heavy) 6 else 2, batch_first = TRUE)
          self$last <- torch::nn_linear(width, 1)
        },
        forward = function(x) self$last(self$rnn(x)[[1]]$mean(2))
      )
      list(shape = c(if (heavy) 2 else 30, 8), make = function(wrap) network())
    }
  )

  bytes <- function(tensors) 4 * sum(vapply(tensors, function(tensor) tensor$numel(), 0))
  allocated <- function() {
    torchmem::mem_release("cpu")
    as.double(torchmem::mem_stats("cpu")$allocated)
  }
  inputs <- function(loop, rows) torch::torch_randn(c(rows, loop$shape))

  # Each kind changes a loop that would fit, and gives it its `room`. `sizes` has the `weights`, all that lasts
  # (`fixed`), and what the graph keeps of a `sample`.
  large_batch <- function(loop, sizes) ceiling(stats::runif(1, 20, 40) * 2^20 / sizes$sample)
  kinds <- list(
    activations = function(loop, sizes) {
      rows <- large_batch(loop, sizes)
      list(rows = rows, room = sizes$fixed + stats::runif(1, 0.3, 0.95) * rows * sizes$sample)
    },
    optimizer_state = function(loop, sizes) {
      list(
        optimizer = pick("adam", "adamw", "ignite_adam", "ignite_adamw"),
        room = stats::runif(1, 2.6, 3.9) * sizes$weights
      )
    },
    gradients = function(loop, sizes) {
      list(optimizer = "sgd", room = stats::runif(1, 1.6, 1.95) * sizes$weights)
    },
    state_and_activations = function(loop, sizes) {
      rows <- ceiling(stats::runif(1, 2, 3) * sizes$weights / sizes$sample)
      list(
        optimizer = pick("adam", "ignite_adamw"),
        rows = rows,
        room = stats::runif(1, 3, 3.8) * sizes$weights
      )
    },
    sampling = function(loop, sizes) {
      rows <- ceiling(2^20 / sizes$sample)
      list(
        after = "continue",
        after_rows = rows,
        steps = pick(0, 2),
        room = sizes$fixed + stats::runif(1, 8, 16) * 2^20
      )
    },
    validation = function(loop, sizes) {
      rows <- large_batch(loop, sizes)
      list(
        after = "validate",
        after_rows = rows,
        room = sizes$fixed + stats::runif(1, 0.6, 0.9) * rows * sizes$sample
      )
    },
    large_evaluation = function(loop, sizes) {
      rows <- 4 * large_batch(loop, sizes)
      list(
        after = "validate",
        after_rows = rows,
        no_grad = TRUE,
        room = sizes$fixed + stats::runif(1, 3, 6) * 2^20
      )
    },
    broadcast = function(loop, sizes) {
      rows <- pick(3000, 4000)
      list(
        rows = rows,
        is_flat = TRUE,
        room = sizes$fixed + 1.6 * rows * sizes$sample + stats::runif(1, 0.3, 1.9) * 4 * rows^2
      )
    },
    stored_data = function(loop, sizes) {
      list(stored = 3 * sizes$weights, optimizer = "adam", room = stats::runif(1, 5.2, 6.5) * sizes$weights)
    }
  )
  heavy_kinds <- c("optimizer_state", "gradients", "state_and_activations", "stored_data")

  new_failing_loop <- function(kind) {
    family <- if (kind == "broadcast") "dense" else sample(names(families), 1)
    loop <- c(
      if (kind == "broadcast") families$dense(FALSE, 2, 16) else families[[family]](kind %in% heavy_kinds),
      list(
        family = family,
        optimizer = pick("sgd", "adam", "rmsprop", "ignite_adamw"),
        rows = 2,
        steps = 2,
        after = "nothing",
        sets_mode = pick(TRUE, FALSE),
        loss = pick(function(y, target) (y - target)$square()$mean(), function(y, target) {
          torch::nnf_mse_loss(y, target)
        }),
        wrap = identity,
        frozen = 0,
        stored = 0,
        is_flat = FALSE,
        no_grad = FALSE,
        spill = FALSE
      )
    )
    model <- loop$make(identity)
    before <- allocated()
    output <- model(inputs(loop, 16))
    weights <- bytes(model$parameters)
    sizes <- list(weights = weights, fixed = 5 * weights, sample = (allocated() - before) / output$size(1))
    # Where it stays, in the environment of the loss function, it is memory that no search finds.
    if (pick(TRUE, FALSE)) {
      rm(model, output)
    }
    utils::modifyList(loop, kinds[[kind]](loop, sizes))
  }

  run_steps <- function(loop, model, optimizer) {
    loss_fn <- function(batch) loop$loss(model(batch$x), batch$y)
    for (step in seq_len(loop$steps)) {
      batch <- list(x = inputs(loop, loop$rows), y = torch::torch_randn(c(loop$rows, if (!loop$is_flat) 1)))
      optimizer$zero_grad()
      if (is.null(loop$piece)) {
        loss_fn(batch)$backward()
      } else {
        torchmem::mem_microbatch(batch, loss_fn, model$parameters, size = if (!is.na(loop$piece)) loop$piece)
      }
      optimizer$step()
    }
  }

  afterwards <- list(
    nothing = function(loop, model) NULL,
    continue = function(loop, model) {
      x <- inputs(loop, loop$after_rows)
      for (token in 1:40) {
        x <- (x + model(x)$mean())$tanh()
      }
    },
    validate = function(loop, model) {
      for (batch in 1:2) {
        model(inputs(loop, loop$after_rows))$mean()$item()
      }
    }
  )

  run_loop <- function(loop) {
    model <- loop$make(loop$wrap)
    sizes <- vapply(model$parameters, function(weight) weight$numel(), 0)
    for (weight in model$parameters[cumsum(sizes) - sizes < loop$frozen * sum(sizes)]) {
      weight$requires_grad_(FALSE)
    }
    trained <- Filter(function(weight) weight$requires_grad, model$parameters)
    optimizer <- if (loop$steps > 0) {
      getExportedValue("torch", paste0("optim_", loop$optimizer))(trained, lr = 1e-4)
    }
    stored <- torch::torch_empty(round(loop$stored / 4))
    if (loop$steps > 0) {
      run_steps(loop, model, optimizer)
    }
    model$train(!loop$sets_mode)
    validate <- afterwards[[loop$after]]
    if (loop$no_grad) torch::with_no_grad(validate(loop, model)) else validate(loop, model)
  }

  # The diagnosis if the loop runs out of memory, and else NULL.
  try_loop <- function(loop) {
    torchmem::local_mem_manage(allocated() + loop$room, "cpu", spill = loop$spill)
    error <- tryCatch(suppressWarnings(run_loop(loop)), error = function(error) torchmem::mem_explain(error))
    if (inherits(error, "torchmem_explanation")) torchmem::mem_diagnose(torchmem::mem_report(device = "cpu"))
  }

  # The loop as a user would change it, going only by the remedy's name and parameters.
  follow <- function(loop, remedy, parameters) {
    for (name in strsplit(remedy, "+", fixed = TRUE)[[1]]) {
      rows <- if (loop$after == "nothing") "rows" else "after_rows"
      loop <- utils::modifyList(
        loop,
        switch(
          name,
          broadcast = list(is_flat = FALSE),
          no_grad = list(no_grad = TRUE),
          spill = list(spill = TRUE),
          microbatch = list(piece = parameters$size),
          checkpoint = list(wrap = torchmem::nn_checkpoint),
          smaller_batch = stats::setNames(list(ceiling(loop[[rows]] * parameters$batch_share)), rows),
          release = if (parameters$variable == "stored") list(stored = 0) else list(),
          optimizer = list(optimizer = sub("optim_", "", parameters$optimizer)),
          freeze = list(frozen = parameters$frozen_share)
        )
      )
    }
    loop
  }

  # Runs failure number `seed`, and again with the first remedy, or with `every` one that is said to fit.
  judge <- function(seed, kind = names(kinds)[[seed %% length(kinds) + 1]], every = FALSE) {
    withr::local_seed(seed)
    torch::local_torch_manual_seed(seed)
    loop <- new_failing_loop(kind)
    found <- try_loop(loop)
    remedies <- found$remedies
    rows <- if (NROW(remedies) > 0) union(1, which(every & remedies$fits))
    finishes <- vapply(
      rows,
      function(i) is.null(try_loop(follow(loop, remedies$remedy[[i]], remedies$parameters[[i]]))),
      TRUE
    )
    data.frame(
      seed,
      kind,
      family = loop$family,
      phase = if (is.null(found)) "no failure" else c(found$where$phase, NA)[[1]],
      rank = if (is.null(rows)) 1 else rows,
      remedy = if (is.null(rows)) "none" else remedies$remedy[rows],
      fits = if (is.null(rows)) FALSE else remedies$fits[rows],
      finishes = if (is.null(rows)) FALSE else finishes
    )
  }

  environment()
})
