# Real training loops with a known cause, for judging mem_diagnose(). A seed decides everything about
# a loop. tools/dev/judge-diagnosis.R runs many of them, and docs/internals/diagnosis.md lists them.

draw_one <- function(choices) choices[[sample.int(length(choices), 1)]]

# What every kind of loop shares. Each may also validate, vary its shapes or run unmanaged.
new_loop <- function() {
  width <- draw_one(c(32, 64, 128, 256))
  model <- torch::nn_sequential(torch::nn_linear(32, width), torch::nn_tanh(), torch::nn_linear(width, 32))
  optimizer <- draw_one(list(torch::optim_sgd, torch::optim_adam, torch::optim_ignite_adamw))
  rlang::env(
    model = model,
    optimizer = optimizer(model$parameters, lr = 0.01),
    steps = draw_one(30:70),
    rows = draw_one(c(64, 128, 256, 512)),
    epoch = draw_one(5:8),
    varies = stats::runif(1) < 0.3,
    validates = stats::runif(1) < 0.3,
    managed = TRUE,
    headroom = NULL,
    held = list(),
    total = 0
  )
}

loop_batch <- function(loop, rows = loop$rows) {
  torch::torch_randn(if (loop$varies) ceiling(rows * stats::runif(1, 0.3, 1)) else rows, 32)
}

# As in a script, the last batch and its output stay in variables.
loop_loss <- function(loop, x = loop_batch(loop)) {
  loop$x <- x
  loop$output <- loop$model(x)
  torch::nnf_mse_loss(loop$output, x)
}

loop_train <- function(loop, ...) {
  loop$optimizer$zero_grad()
  loop_loss(loop, ...)$backward()
  loop$optimizer$step()
}

# Its pages are never touched, so it costs no time.
untouched_mib <- function(count) torch::torch_empty(round(count * 2^18))

# A leak in the steps between two shares of the loop.
leak_between <- function(loop, from, to) {
  leak <- draw_one(list(
    function() loop$held <- c(loop$held, loop$model(loop_batch(loop))),
    function() loop$held <- c(loop$held, loop$output$detach()),
    function() loop$total <- loop$total + loop$model(loop_batch(loop))$mean(),
    function() loop$held <- c(loop$held, untouched_mib(2))
  ))
  leaking <- seq(max(1, round(from * loop$steps)), round(to * loop$steps))
  function(step) {
    loop_train(loop)
    if (step %in% leaking) leak()
  }
}

# Each kind has its cause, and a function that sets a loop up and returns its body.
loop_kind <- function(cause, make) list(cause = cause, make = make)

leaking_loops <- list(
  leak = function(loop) {
    loop$managed <- stats::runif(1) < 0.5
    leak_between(loop, 0, 1)
  },
  late_leak = function(loop) leak_between(loop, stats::runif(1, 0.3, 0.7), 1),
  stopped_leak = function(loop) leak_between(loop, stats::runif(1, 0, 0.3), stats::runif(1, 0.6, 0.8)),
  leak_under_garbage = function(loop) {
    loop$managed <- FALSE
    body <- leak_between(loop, draw_one(c(0, 0.4)), 1)
    garbage <- stats::runif(1, 5, 30)
    function(step) {
      body(step)
      loop$held <- c(loop$held, untouched_mib(garbage / 10))
      untouched_mib(garbage)
    }
  },
  leak_by_epoch = function(loop) {
    loop$epoch <- draw_one(3:4)
    function(step) {
      loop_train(loop)
      if (step %% loop$epoch == 0) loop$held <- c(loop$held, loop$model(loop_batch(loop, 4 * loop$rows)))
    }
  },
  leak_without_steps = function(loop) {
    loop$epoch <- 1
    loop$steps <- 20 + draw_one(10:20)
    function(step) {
      if (step <= 20) loop_train(loop) else loop$total <- loop$total + loop$model(loop_batch(loop))$mean()
    }
  },
  undetached_state = function(loop) {
    loop$steps <- draw_one(15:30)
    loop$varies <- FALSE
    function(step) {
      loop$total <- (loop$model(loop_batch(loop)) + loop$total)$tanh()
      loop$total$mean()$backward(retain_graph = TRUE)
    }
  }
)

healthy_loops <- list(
  plain = function(loop) {
    loop$managed <- loop$rows > 128 || stats::runif(1) < 0.3
    function(step) loop_train(loop)
  },
  warm_up = function(loop) {
    starts <- sample(2:(loop$steps - 3), draw_one(1:2))
    function(step) {
      loop_train(loop)
      if (step %in% starts) loop$held <- c(loop$held, untouched_mib(draw_one(c(0.1, 1, 10))))
    }
  },
  validation = function(loop) {
    loop$validates <- TRUE
    function(step) {
      loop_train(loop)
      if (step %% loop$epoch == 0) loop$best <- lapply(loop$model$state_dict(), function(part) part$clone())
    }
  },
  lbfgs = function(loop) {
    loop$steps <- draw_one(8:12)
    optimizer <- torch::optim_lbfgs(loop$model$parameters, 0.2, max_iter = 5, history_size = draw_one(8:20))
    x <- loop_batch(loop)
    function(step) {
      optimizer$step(function() {
        optimizer$zero_grad()
        loss <- loop_loss(loop, x)
        loss$backward()
        loss
      })
    }
  },
  accumulation = function(loop) {
    every <- draw_one(c(2, 4, 8))
    function(step) {
      loop_loss(loop)$backward()
      if (step %% every == 0) {
        loop$optimizer$step()
        loop$optimizer$zero_grad()
      }
    }
  },
  varying_shapes = function(loop) {
    loop$varies <- TRUE
    function(step) loop_train(loop, loop_batch(loop, 4 * loop$rows))
  },
  inference = function(loop) {
    function(step) {
      torch::with_no_grad(loop_loss(loop))
      mem_step()
    }
  },
  managed_garbage = function(loop) {
    garbage <- stats::runif(1, 1, 40)
    function(step) {
      loop_train(loop)
      untouched_mib(garbage)
    }
  },
  recovered = function(loop) {
    loop$headroom <- 60
    loop$steps <- draw_one(12:30)
    large <- draw_one(seq_len(loop$steps))
    loss_fn <- function(piece) {
      workspace <- untouched_mib(4 * piece$size(1) / loop$rows)
      loop$model(piece)$square()$mean() + 0 * workspace$numel()
    }
    function(step) {
      loop$optimizer$zero_grad()
      mem_microbatch(
        torch::torch_randn(loop$rows * if (step == large) 20 else 1, 32),
        loss_fn,
        loop$model$parameters
      )
      loop$optimizer$step()
    }
  }
)

loop_kinds <- c(
  lapply(leaking_loops, loop_kind, cause = "leak"),
  lapply(healthy_loops, loop_kind, cause = "healthy"),
  list(
    garbage = loop_kind("garbage", function(loop) {
      loop$managed <- FALSE
      garbage <- stats::runif(1, 70, 150)
      mem_release("cpu")
      function(step) {
        untouched_mib(garbage)
        loop_train(loop)
      }
    }),
    spike = loop_kind("spike", function(loop) {
      loop$headroom <- draw_one(list(NULL, 12))
      large <- draw_one(8:loop$steps)
      function(step) if (step == large) loop_train(loop, torch::torch_randn(40000, 32)) else loop_train(loop)
    }),
    full = loop_kind("full", function(loop) {
      loop$headroom <- stats::runif(1, 5, 10)
      function(step) loop_train(loop, torch::torch_randn(25000, 32))
    }),
    resident = loop_kind("resident", function(loop) {
      size <- stats::runif(1, 150, 250) * 2^20 / loop$steps
      function(step) {
        loop_train(loop)
        loop$held <- c(loop$held, list(raw(size)))
      }
    })
  )
)

# Runs loop number `seed`. Returns its kind and cause, and all that the diagnosis goes by.
record_loop <- function(seed, kind = names(loop_kinds)[[seed %% length(loop_kinds) + 1]]) {
  withr::local_seed(seed)
  torch::local_torch_manual_seed(seed)
  loop <- new_loop()
  body <- loop_kinds[[kind]]$make(loop)
  mem_release("cpu")
  if (loop$managed) {
    local_mem_manage(if (!is.null(loop$headroom)) mem_stats("cpu")$reserved + loop$headroom * 2^20, "cpu")
  } else {
    mem_report(reset = TRUE)
  }
  or_out_of_memory(
    for (step in seq_len(loop$steps)) {
      body(step)
      if (step %% loop$epoch == 0) {
        if (loop$validates) {
          torch::with_no_grad(loop$model(loop_batch(loop, 4 * loop$rows)))
        }
        mem_epoch()
      }
    }
  )
  report <- mem_report(device = "cpu")
  list(
    seed = seed,
    kind = kind,
    cause = loop_kinds[[kind]]$cause,
    report = report,
    settled = settled_bytes(attr(report, "about"))
  )
}

judge_loops <- function(records) {
  data.frame(
    seed = vapply(records, `[[`, 0, "seed"),
    kind = vapply(records, `[[`, "", "kind"),
    cause = vapply(records, `[[`, "", "cause"),
    named = vapply(records, function(record) diagnose_report(record$report, record$settled)$cause, "")
  )
}
