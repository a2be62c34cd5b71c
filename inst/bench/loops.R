# Unlike loops, written as users write them. memory.R runs them, and tools/dev/record-traces.R records them.
#
# Each sets itself up, and then runs epochs for as long as `next_epoch()` says. Every epoch does the same work.
library(torch)
models <- new.env()
sys.source(system.file("examples", "models.R", package = "torchmem"), models)

random_ids <- function(most, size) torch_randint(1, most + 1, size, dtype = torch_long())

update <- function(optimizer, loss) {
  optimizer$zero_grad()
  loss$backward()
  optimizer$step()
}

conv_block <- function(from, to, stride = 1) {
  nn_sequential(nn_conv2d(from, to, 3, stride = stride, padding = 1), nn_batch_norm2d(to), nn_relu())
}

# The collection policy was designed on these.
tuning_loops <- list(
  validation = function(next_epoch) {
    layers <- replicate(6, list(nn_linear(64, 64), nn_layer_norm(64), nn_relu()))
    model <- do.call(nn_sequential, c(layers))
    optimizer <- optim_adam(model$parameters)
    while (next_epoch()) {
      for (i in 1:4) update(optimizer, model(torch_randn(10000, 64))$mean())
      with_no_grad(for (i in 1:30) model(torch_randn(10000, 64)))
    }
  },
  inference = function(next_epoch) {
    model <- models$resnet()$eval()
    while (next_epoch()) {
      for (i in 1:4) scores <- with_no_grad(model(torch_randn(16, 3, 64, 64)))
    }
  },
  luz = function(next_epoch) {
    images <- function(n) dataloader(tensor_dataset(torch_randn(n, 3, 64, 64), random_ids(10, n)), 16)
    network <- nn_module(
      initialize = function() self$body <- models$resnet(blocks = 3),
      forward = function(x) self$body(x)
    )
    callCC(function(leave) {
      epochs <- luz::luz_callback(
        on_fit_begin = function() next_epoch(),
        on_epoch_end = function() if (!next_epoch()) leave(NULL)
      )
      luz::fit(
        luz::setup(network, nn_cross_entropy_loss(), optim_adam, metrics = list(luz::luz_metric_accuracy())),
        images(48),
        valid_data = images(64),
        epochs = 10000,
        callbacks = list(epochs()),
        verbose = FALSE
      )
    })
  },
  accumulation = function(next_epoch) {
    model <- models$gpt(blocks = 2, width = 192, context = 512)
    optimizer <- optim_adamw(model$parameters)
    while (next_epoch()) {
      optimizer$zero_grad()
      for (i in 1:4) {
        ids <- random_ids(2000, c(2, 384))
        loss <- models$next_token_loss(model(ids), ids) / 4
        loss$backward()
      }
      optimizer$step()
    }
  },
  varying_shapes = function(next_epoch) {
    model <- models$resnet(blocks = 3)
    optimizer <- optim_sgd(model$parameters, 0.01, momentum = 0.9)
    while (next_epoch()) {
      for (side in c(40, 72, 32, 112, 56, 48)) {
        loss <- nnf_cross_entropy(model(torch_randn(12, 3, side, side)), random_ids(10, 12))
        update(optimizer, loss)
      }
    }
  },
  gan = function(next_epoch) {
    grow <- function(from, to) nn_sequential(nn_upsample(scale_factor = 2), conv_block(from, to))
    generator <- nn_sequential(grow(32, 32), grow(32, 16), grow(16, 16), nn_conv2d(16, 3, 1), nn_tanh())
    critic <- nn_sequential(conv_block(3, 16), conv_block(16, 32, 2), nn_conv2d(32, 1, 1))
    optimizers <- list(optim_adam(generator$parameters), optim_adam(critic$parameters))
    while (next_epoch()) {
      for (i in 1:2) {
        real <- torch_randn(32, 3, 64, 64)
        fake <- generator(torch_randn(32, 32, 8, 8))
        critic_loss <- nnf_softplus(-critic(real))$mean() + nnf_softplus(critic(fake$detach()))$mean()
        update(optimizers[[2]], critic_loss)
        generator_loss <- nnf_softplus(-critic(fake))$mean()
        update(optimizers[[1]], generator_loss)
      }
    }
  },
  truncated_backpropagation = function(next_epoch) {
    cell <- models$handwritten_cell(1, 16, 3, TRUE)
    optimizer <- optim_rmsprop(cell$parameters)
    while (next_epoch()) {
      state <- replicate(2, torch_zeros(16, 16, 32, 32))
      for (chunk in 1:3) {
        state <- lapply(state, function(part) part$detach())
        loss <- 0
        for (t in 1:12) {
          state <- cell(torch_randn(16, 1, 32, 32), state)
          loss <- loss + state[[1]]$square()$mean()
        }
        update(optimizer, loss)
      }
    }
  },
  sampling = function(next_epoch) {
    model <- models$gpt(blocks = 2, width = 128, context = 512)$eval()
    while (next_epoch()) {
      ids <- random_ids(2000, c(1, 400))
      with_no_grad(
        for (i in 1:20) {
          logits <- model(ids)[, ids$size(2), ]
          ids <- torch_cat(list(ids, torch_multinomial(logits$softmax(2), 1)), dim = 2)
        }
      )
    }
  },
  custom_functions = function(next_epoch) {
    swish <- autograd_function(
      forward = function(ctx, x) {
        ctx$save_for_backward(x = x)
        x * x$sigmoid()
      },
      backward = function(ctx, gradient) {
        x <- ctx$saved_variables$x
        gate <- x$sigmoid()
        list(x = gradient * gate * (1 + x * (1 - gate)))
      }
    )
    weight <- nn_parameter(torch_randn(1000, 1000))
    optimizer <- optim_sgd(list(weight), 0.1)
    while (next_epoch()) {
      for (i in 1:2) {
        x <- weight
        for (link in 1:8) x <- swish(x)
        update(optimizer, x$mean())
      }
    }
  },
  resnet = function(next_epoch) {
    model <- models$resnet()
    optimizer <- optim_adam(model$parameters)
    while (next_epoch()) {
      for (i in 1:2) {
        loss <- nnf_cross_entropy(model(torch_randn(32, 3, 64, 64)), random_ids(10, 32))
        update(optimizer, loss)
      }
    }
  },
  gpt = function(next_epoch) {
    model <- models$gpt()
    optimizer <- optim_adam(model$parameters)
    while (next_epoch()) {
      ids <- random_ids(2000, c(1, 1024))
      loss <- models$next_token_loss(model(ids), ids)
      update(optimizer, loss)
    }
  },
  tutorial = function(next_epoch) {
    movies <- torch_rand(100, 6, 1, 24, 24)
    model <- models$handwritten_convlstm(1, c(64, 1), 3)
    optimizer <- optim_adam(model$parameters)
    while (next_epoch()) {
      preds <- model(movies[, 1:5, , , ])[[2]][[2]][[1]]
      loss <- nnf_mse_loss(preds, movies[, 6, , , ])
      update(optimizer, loss)
    }
  },
  mlp = function(next_epoch) {
    model <- models$mlp()
    optimizer <- optim_adam(model$parameters)
    while (next_epoch()) {
      for (i in 1:8) update(optimizer, model(torch_randn(1000, 100))$square()$mean())
    }
  },
  large_weights = function(next_epoch) {
    model <- do.call(nn_sequential, c(replicate(6, list(nn_linear(1500, 1500), nn_gelu()))))
    optimizer <- optim_adam(model$parameters)
    while (next_epoch()) {
      for (i in 1:2) update(optimizer, model(torch_randn(64, 1500))$square()$mean())
    }
  },
  tiny = function(next_epoch) {
    model <- models$mlp(10, 10)
    optimizer <- optim_adam(model$parameters)
    while (next_epoch()) {
      for (i in 1:50) update(optimizer, model(torch_randn(8, 10))$square()$mean())
    }
  },
  # Each collection walks R's table of strings.
  slow_collections = function(next_epoch) {
    identifiers <- paste0("id", seq_len(1e7))
    tuning_loops$mlp(next_epoch)
    length(identifiers)
  }
)

# These were first run once the design was settled.
held_back_loops <- list(
  lbfgs = function(next_epoch) {
    features <- nn_sequential(conv_block(3, 16), conv_block(16, 32), conv_block(32, 32))$eval()
    style <- with_no_grad(features(torch_rand(1, 3, 256, 256)))
    while (next_epoch()) {
      image <- torch_rand(1, 3, 256, 256, requires_grad = TRUE)
      optimizer <- optim_lbfgs(list(image), max_iter = 6, tolerance_grad = 0, tolerance_change = 0)
      optimizer$step(function() {
        optimizer$zero_grad()
        loss <- (features(image) - style)$square()$sum()
        loss$backward()
        loss
      })
    }
  },
  unet = function(next_epoch) {
    level <- nn_module(
      initialize = function(from, width, depth) {
        self$down <- nn_sequential(conv_block(from, width), conv_block(width, width))
        self$inner <- if (depth > 1) level(width, 2 * width, depth - 1) else conv_block(width, 2 * width)
        self$up <- conv_block(3 * width, width)
      },
      forward = function(x) {
        skip <- self$down(x)
        below <- nnf_interpolate(self$inner(nnf_max_pool2d(skip, 2)), scale_factor = 2)
        self$up(torch_cat(list(skip, below), dim = 2))
      }
    )
    model <- nn_sequential(level(3, 8, 3), nn_conv2d(8, 1, 1))
    optimizer <- optim_adam(model$parameters)
    while (next_epoch()) {
      for (i in 1:2) {
        masks <- model(torch_randn(12, 3, 128, 128))
        update(optimizer, nnf_binary_cross_entropy_with_logits(masks, torch_rand_like(masks)))
      }
      with_no_grad(for (i in 1:2) masks <- model(torch_randn(12, 3, 128, 128)))
    }
  },
  frozen_backbone = function(next_epoch) {
    backbone <- models$resnet(blocks = 4, channels = 24)$eval()
    lapply(backbone$parameters, function(weight) weight$requires_grad_(FALSE))
    head <- nn_linear(10, 3)
    optimizer <- optim_ignite_adamw(head$parameters)
    while (next_epoch()) {
      for (i in 1:4) {
        loss <- nnf_cross_entropy(head(backbone(torch_randn(16, 3, 64, 64))), random_ids(3, 16))
        update(optimizer, loss)
      }
    }
  },
  autoencoder = function(next_epoch) {
    batches <- dataloader(tensor_dataset(torch_rand(8192, 784)), 2048, shuffle = TRUE)
    encoder <- nn_sequential(nn_linear(784, 400), nn_relu(), nn_linear(400, 40))
    decoder <- nn_sequential(nn_linear(20, 400), nn_relu(), nn_linear(400, 784), nn_sigmoid())
    optimizer <- optim_adam(c(encoder$parameters, decoder$parameters))
    while (next_epoch()) {
      coro::loop(
        for (batch in batches) {
          code <- encoder(batch[[1]])$chunk(2, dim = 2)
          output <- decoder(code[[1]] + torch_randn_like(code[[2]]) * (code[[2]] / 2)$exp())
          divergence <- (code[[1]]$square() + code[[2]]$exp() - code[[2]])$mean()
          update(optimizer, nnf_binary_cross_entropy(output, batch[[1]]) + divergence)
        }
      )
    }
  },
  gradient_penalty = function(next_epoch) {
    model <- do.call(nn_sequential, c(replicate(4, list(nn_linear(64, 64), nn_tanh()))))
    optimizer <- optim_adam(model$parameters)
    while (next_epoch()) {
      for (i in 1:3) {
        points <- torch_rand(30000, 64, requires_grad = TRUE)
        field <- model(points)
        slope <- autograd_grad(field$sum(), points, create_graph = TRUE)[[1]]
        loss <- (slope - field)$square()$mean()
        update(optimizer, loss)
      }
    }
  },
  text_classifier = function(next_epoch) {
    embedding <- nn_embedding(50000, 64)
    model <- models$lstm_regressor(64, 128)
    optimizer <- optim_adam(c(embedding$parameters, model$parameters))
    while (next_epoch()) {
      for (words in c(60, 150, 90)) {
        loss <- nnf_mse_loss(model(embedding(random_ids(50000, c(64, words)))), torch_rand(64, 1))
        update(optimizer, loss)
      }
      scores <- with_no_grad(lapply(1:4, function(i) model(embedding(random_ids(50000, c(128, 120))))))
    }
  },
  fused_inference = function(next_epoch) {
    model <- torchmem::nn_convlstm(1, c(64, 1), 3)
    while (next_epoch()) {
      for (i in 1:5) forecast <- with_no_grad(model(torch_rand(100, 5, 1, 24, 24)))[[2]][[2]][[1]]
    }
  },
  k_means = function(next_epoch) {
    points <- torch_randn(20000, 16)
    while (next_epoch()) {
      centres <- points[1:24, ]
      for (i in 1:10) {
        nearest <- (points$unsqueeze(2) - centres)$square()$sum(3)$argmin(2)
        members <- nnf_one_hot(nearest, 24)$to(dtype = torch_float())
        centres <- members$t()$matmul(points) / members$sum(1)$clamp(min = 1)$unsqueeze(2)
      }
    }
  }
)

loops <- c(tuning_loops, held_back_loops)
