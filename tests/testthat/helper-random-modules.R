# Seeded random modules, for holding nn_checkpoint() against the bare module. A module is a chain of steps,
# each of which takes and gives a (5, 4) tensor. A step's `call` has the other arguments of forward().

module_steps <- list(
  linear = function(self, private, h, call) self$linear(h)$tanh(),
  dropout = function(self, private, h, call) torch::nnf_dropout(h, 0.4, self$training),
  batch_norm = function(self, private, h, call) self$norm(h),
  closure = function(self, private, h, call) self$closure(h),
  own_weight = function(self, private, h, call) h * self$weight,
  listed_weight = function(self, private, h, call) h + self$listed[[1]]$sin(),
  frozen_weight = function(self, private, h, call) h * self$frozen,
  captured_weight = function(self, private, h, call) self$capturing(h),
  detached_weight = function(self, private, h, call) h * self$weight$detach(),
  written_weight = function(self, private, h, call) {
    self$written$data()$add_(0.1)
    h + self$written
  },
  clamped_weight = function(self, private, h, call) {
    torch::with_no_grad(self$clamped$clamp_(-0.5, 0.5))
    h + self$clamped
  },
  decayed_weight = function(self, private, h, call) {
    torch::with_no_grad(self$decayed$mul_(0.9))
    h + self$decayed
  },
  embedding = function(self, private, h, call) h + self$embedding(torch::torch_tensor(1:5 + self$calls %% 2L)),
  read_buffer = function(self, private, h, call) h * self$buffer$clone(),
  changed_buffer = function(self, private, h, call) h * self$buffer$mul_(1.1)$clone(),
  replaced_buffer = function(self, private, h, call) {
    self$average <- torch::nn_buffer(0.5 * self$average + h$detach()$mean(1))
    h * self$average
  },
  changed_field_tensor = function(self, private, h, call) h * self$plain$add_(0.1)$clone(),
  counter = function(self, private, h, call) h * (1 + 1 / (self$calls <- self$calls + 1L)),
  private_counter = function(self, private, h, call) h * (1 + 1 / (private$count <- private$count + 1)),
  replaced_function = function(self, private, h, call) {
    h <- self$activation(h)
    self$activation <- if (identical(self$activation, sin)) cos else sin
    h
  },
  stored_value = function(self, private, h, call) {
    self$last <- h$detach()$clone()
    h
  },
  stored_loss = function(self, private, h, call) {
    self$penalty <- h$square()$mean()
    h
  },
  r_random = function(self, private, h, call) h * stats::runif(1, 0.5, 1.5),
  torch_random = function(self, private, h, call) h + torch::torch_randn_like(h),
  random_branch = function(self, private, h, call) if (stats::runif(1) < 0.5) self$spare(h) else h,
  in_place = function(self, private, h, call) h$mul_(0.7),
  view = function(self, private, h, call) h$t()$t(),
  cut = function(self, private, h, call) h$detach() + 1,
  hook = function(self, private, h, call) {
    h <- h + 1
    if (h$requires_grad) h$register_hook(function(gradient) -gradient)
    h
  },
  mask = function(self, private, h, call) if (is.null(call$mask)) h else h * call$mask,
  gain = function(self, private, h, call) h * call$gain,
  child = function(self, private, h, call) if (is.null(self$child)) h else split_tensors(self$child(h))$tensors[[1]]
)

module_outputs <- list(
  tensor = function(self, h, x) h,
  side = function(self, h, x) list(h, side = self$spare(h * 2)$square()),
  with_input = function(self, h, x) list(h, list(x, label = "text")),
  twice = function(self, h, x) list(h, h, h$argmax())
)

# `wrap` is nn_checkpoint() or identity(), and is applied to the module and to some of its descendants.
random_module <- function(wrap, depth = 0) {
  steps <- sample(module_steps, sample(2:5, 1), replace = TRUE)
  output <- sample(module_outputs, 1)[[1]]
  has_child <- depth < 4 && stats::runif(1) < 0.3
  if (has_child) {
    steps <- sample(c(steps, module_steps["child"]))
  }
  module <- torch::nn_module(
    initialize = function() {
      self$linear <- torch::nn_linear(4, 4)
      self$spare <- torch::nn_linear(4, 4)
      self$norm <- if ("batch_norm" %in% names(steps)) torch::nn_batch_norm1d(4)
      self$embedding <- if ("embedding" %in% names(steps)) torch::nn_embedding(6, 4, max_norm = 1)
      self$child <- if (has_child) random_module(wrap, depth + 1)
      for (name in c("weight", "clamped", "decayed", "written", "frozen")) {
        self[[name]] <- torch::nn_parameter(torch::torch_randn(4), requires_grad = name != "frozen")
      }
      self$buffer <- torch::nn_buffer(torch::torch_randn(4))
      self$average <- torch::nn_buffer(torch::torch_ones(4))
      self$plain <- torch::torch_randn(4)
      self$listed <- list(self$weight)
      self$calls <- 0L
      self$activation <- sin
      self$closure <- function(h) torch::nnf_dropout(h, 0.3, self$training) * (self$calls + private$count + 1)
      weight <- self$weight
      self$capturing <- function(h) h * weight
    },
    forward = function(x, mask, gain = 1.5) {
      call <- list(mask = if (!missing(mask)) mask, gain = gain)
      output(self, Reduce(function(h, step) step(self, private, h, call), steps, x), x)
    },
    private = list(count = 0)
  )()
  if (stats::runif(1) < 0.7 || depth == 0) wrap(module) else module
}

# Plain values for all tensors in `x`, and NA for undefined ones.
as_plain_values <- function(x) {
  parts <- split_tensors(x)
  parts$rebuild(lapply(parts$tensors, function(tensor) {
    if (is_defined(tensor)) list(as.double(tensor$detach()$contiguous()), tensor$requires_grad) else NA
  }))
}

# Builds the module of this seed and calls it once or twice. Returns all that a caller could see after
# backward.
random_module_step <- function(seed, wrap) {
  withr::local_seed(seed)
  torch::local_torch_manual_seed(seed)
  chance <- stats::setNames(
    stats::runif(8) < c(0.75, 0.7, 0.5, 0.5, 0.3, 0.3, 0.5, 0.15),
    c("training", "x_gradient", "twice", "mask", "switch_mode", "change_buffer", "first_only", "second_order")
  )
  model <- random_module(wrap)
  model$train(chance[["training"]])
  leaves <- list(x = torch::torch_randn(5, 4, requires_grad = chance[["x_gradient"]]), mask = torch::torch_rand(5, 4))
  leaves$mask$requires_grad_(TRUE)
  x <- leaves$x + 0
  pass_on <- function(x, mask) model(x, mask)
  outputs <- list(if (chance[["mask"]]) pass_on(x, leaves$mask) else pass_on(x))
  if (chance[["twice"]]) {
    outputs[[2]] <- model(gain = 0.5, x = split_tensors(outputs)$tensors[[1]] * 2)
  }
  if (chance[["switch_mode"]]) {
    model$train(!chance[["training"]])
  }
  if (chance[["change_buffer"]]) {
    model$buffer$add_(1)
  }
  instances <- module_instances(list(model))
  count <- if (chance[["first_only"]]) 1 else 2
  used <- lapply(outputs, function(output) utils::head(split_tensors(output)$tensors, count))
  terms <- c(unlist(used), x, unlist(lapply(instances, function(instance) instance$penalty)))
  loss <- Reduce(`+`, lapply(terms, function(term) term$sin()$sum()), leaves$mask$sum())
  if (chance[["second_order"]] && chance[["x_gradient"]]) {
    loss <- loss + torch::autograd_grad(loss, leaves$x, create_graph = TRUE)[[1]]$square()$mean()
  }
  loss$backward()
  as_plain_values(list(
    outputs = outputs,
    x = x,
    gradients = lapply(c(leaves, model$parameters), function(leaf) if (leaf$requires_grad) leaf$grad),
    state = model$state_dict(),
    fields = lapply(instances, function(instance) {
      slots <- module_slots(instance)
      c(slots$fields[c("calls", "plain", "last", "activation")], slots[c("private", "training")])
    }),
    random = list(stats::runif(1), torch::torch_rand(1))
  ))
}

# Returns whether there was anything to compare: the bare module may refuse a step, for changes in place.
expect_random_module_as_bare <- function(seed) {
  refused <- function(error) if (!grepl("inplace|in-place", conditionMessage(error))) stop(error)
  bare <- tryCatch(random_module_step(seed, identity), error = refused)
  if (!is.null(bare)) {
    wrapped <- suppressWarnings(random_module_step(seed, nn_checkpoint), classes = "torchmem_warning_checkpoint")
    testthat::expect_equal(wrapped, bare, tolerance = 1e-4, label = paste("The checkpoint of seed", seed))
  }
  !is.null(bare)
}
