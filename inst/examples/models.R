# Models in plain R torch, for the examples, the benchmarks and the tests.

# The ConvLSTM as the tutorial builds it by hand: one convolution and a dozen small operations for
# every step of every layer.
handwritten_cell <- torch::nn_module(
  "handwritten_cell",
  initialize = function(input_dim, hidden_dim, kernel_size, bias) {
    self$hidden_dim <- hidden_dim
    self$conv <- torch::nn_conv2d(
      input_dim + hidden_dim,
      4 * hidden_dim,
      kernel_size,
      padding = kernel_size %/% 2,
      bias = bias
    )
  },
  forward = function(x, state) {
    z <- self$conv(torch::torch_cat(list(x, state[[1]]), dim = 2))
    z <- torch::torch_split(z, self$hidden_dim, dim = 2)
    cell <- z[[2]]$sigmoid() * state[[2]] + z[[1]]$sigmoid() * z[[4]]$tanh()
    list(z[[3]]$sigmoid() * cell$tanh(), cell)
  }
)

handwritten_convlstm <- torch::nn_module(
  "handwritten_convlstm",
  initialize = function(input_dim, hidden_dims, kernel_sizes, bias = TRUE) {
    inputs <- c(input_dim, hidden_dims)[seq_along(hidden_dims)]
    self$cell_list <- torch::nn_module_list(Map(handwritten_cell, inputs, hidden_dims, kernel_sizes, bias))
  },
  forward = function(x, state = NULL) {
    outputs <- finals <- list()
    for (i in seq_along(self$cell_list)) {
      cell <- self$cell_list[[i]]
      zeros <- function() {
        torch::torch_zeros(
          x$size(1),
          cell$hidden_dim,
          x$size(4),
          x$size(5),
          dtype = x$dtype,
          device = x$device
        )
      }
      current <- if (is.null(state)) list(zeros(), zeros()) else state[[i]]
      steps <- vector("list", x$size(2))
      for (t in seq_along(steps)) {
        current <- cell(x[, t, , , ], current)
        steps[[t]] <- current[[1]]
      }
      x <- outputs[[i]] <- torch::torch_stack(steps, dim = 2)
      finals[[i]] <- current
    }
    list(outputs, finals)
  }
)

# One block of a GPT-2-style model, with the attention matrix written out.
gpt_block <- torch::nn_module(
  "gpt_block",
  initialize = function(width, heads, dropout = 0) {
    self$heads <- heads
    self$norm1 <- torch::nn_layer_norm(width)
    self$qkv <- torch::nn_linear(width, 3 * width)
    self$merge <- torch::nn_linear(width, width)
    self$norm2 <- torch::nn_layer_norm(width)
    self$mlp <- torch::nn_sequential(
      torch::nn_linear(width, 4 * width),
      torch::nn_gelu(),
      torch::nn_linear(4 * width, width),
      torch::nn_dropout(dropout)
    )
  },
  forward = function(x) {
    tokens <- x$size(2)
    qkv <- lapply(self$qkv(self$norm1(x))$chunk(3, dim = 3), function(part) {
      part$reshape(c(x$size(1), tokens, self$heads, -1))$transpose(2, 3)
    })
    future <- torch::torch_ones(tokens, tokens, dtype = torch::torch_bool(), device = x$device)$triu(1)
    scores <- qkv[[1]]$matmul(qkv[[2]]$transpose(3, 4)) / sqrt(qkv[[1]]$size(4))
    attended <- scores$masked_fill(future, -Inf)$softmax(4)$matmul(qkv[[3]])
    x <- x + self$merge(attended$transpose(2, 3)$reshape(x$shape))
    x + self$mlp(self$norm2(x))
  }
)

# `wrap` is applied to each block.
gpt <- torch::nn_module(
  "gpt",
  initialize = function(
    blocks = 12,
    width = 256,
    heads = 4,
    vocabulary = 2000,
    context = 1024,
    wrap = identity
  ) {
    self$token <- torch::nn_embedding(vocabulary, width)
    self$position <- torch::nn_parameter(torch::torch_zeros(context, width))
    self$blocks <- do.call(torch::nn_sequential, replicate(blocks, wrap(gpt_block(width, heads))))
    self$norm <- torch::nn_layer_norm(width)
    self$head <- torch::nn_linear(width, vocabulary)
  },
  forward = function(ids) {
    self$head(self$norm(self$blocks(self$token(ids) + self$position[seq_len(ids$size(2)), ])))
  }
)

# GPT-2's smallest size, with 124 million weights. Its head shares those of its embedding.
gpt2 <- function(device = "cpu") {
  model <- gpt(blocks = 12, width = 768, heads = 12, vocabulary = 50257, context = 1024)$to(device = device)
  model$head$weight <- model$token$weight
  model
}

next_token_loss <- function(logits, ids) {
  following <- c(seq_len(ids$size(2))[-1], 1L)
  torch::nnf_cross_entropy(logits$flatten(end_dim = 2), ids[, following]$flatten())
}

# Reads (batch, time, feature) and predicts one number.
lstm_regressor <- torch::nn_module(
  "lstm_regressor",
  initialize = function(features = 16, hidden = 128) {
    self$lstm <- torch::nn_lstm(features, hidden, batch_first = TRUE)
    self$head <- torch::nn_linear(hidden, 1)
  },
  forward = function(x) {
    self$head(self$lstm(x)[[1]][, x$size(2), ])
  }
)

mlp <- function(inputs = 100, hidden = 5000) {
  torch::nn_sequential(torch::nn_linear(inputs, hidden), torch::nn_relu(), torch::nn_linear(hidden, 1))
}

residual_block <- torch::nn_module(
  "residual_block",
  initialize = function(channels) {
    convolution <- function() torch::nn_conv2d(channels, channels, 3, padding = 1, bias = FALSE)
    self$body <- torch::nn_sequential(
      convolution(),
      torch::nn_batch_norm2d(channels),
      torch::nn_relu(),
      convolution(),
      torch::nn_batch_norm2d(channels)
    )
  },
  forward = function(x) {
    torch::nnf_relu(x + self$body(x))
  }
)

# Reads (batch, 3, height, width) and gives ten scores.
resnet <- function(blocks = 6, channels = 16) {
  torch::nn_sequential(
    torch::nn_conv2d(3, channels, 3, padding = 1),
    do.call(torch::nn_sequential, replicate(blocks, residual_block(channels))),
    torch::nn_adaptive_avg_pool2d(1),
    torch::nn_flatten(),
    torch::nn_linear(channels, 10)
  )
}
