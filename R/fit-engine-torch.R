# Runs a fit through R torch, on the module of as_nn_module(). See fit-engine.R.

torch_fit_engine <- function(device, frame) {
  need_torch(paste("A fit on", device), frame)
  if (device != "cpu" && native_is_forked()) {
    abort_fork(paste("In this build, a fit on", device), frame)
  }
  if (!the$managing) {
    local_mem_manage(device = device, reset = FALSE, .env = frame)
  }
  list(
    forecast = function(fit, samples, horizon, piece) torch_forecast(fit, samples, horizon, piece, device),
    trainer = function(fit, samples, memory) torch_trainer(fit, samples, memory, device)
  )
}

float_tensor <- function(values, device) {
  torch::torch_tensor(values, dtype = torch::torch_float32())$to(device = device)
}

float_module <- function(fit, device) {
  fit_module(fit)$to(dtype = torch::torch_float32(), device = device)
}

gather_rows <- function(source, rows, device) {
  sizes <- unname(source$sizes)
  values <- vapply(rows, FUN.VALUE = double(prod(sizes[-1])), function(row) {
    scale_values(view_values(narrow_view(source, "sample", row + 1, 1)), source)
  })
  float_tensor(array(t(values), c(length(rows), sizes[-1])), device)
}

roll_out_rows <- function(module, samples, rows, horizon, truth, device) {
  known <- lapply(samples$known, gather_rows, rows, device)
  roll_out(module, gather_rows(samples$x, rows, device), known, horizon, truth)
}

torch_forecast <- function(fit, samples, horizon, piece, device) {
  module <- float_module(fit, device)
  count <- samples$x$sizes[["sample"]]
  sizes <- c(horizon, length(fit_levels(fit)), fit_outputs(fit), grid_sizes(samples$x))
  out <- matrix(0, count, prod(sizes))
  for (run in runs_of(count, piece)) {
    out[run, ] <- tensor_values(torch::with_no_grad(roll_out_rows(
      module,
      samples,
      run - 1,
      horizon,
      NULL,
      device
    )))
  }
  dim(out) <- c(count, sizes)
  out
}

# The weighted sum of the losses of a few rows.
torch_loss <- function(module, fit, samples, rows, teaching, device) {
  y <- gather_rows(samples$y, rows, device)
  truth <- if (!is.null(teaching)) y + float_tensor(teaching, device)
  output <- roll_out_rows(module, samples, rows, y$size(2), truth, device)
  missing <- y$isnan()
  levels <- float_tensor(fit_levels(fit), device)$view(c(-1, 1, 1, 1))
  each <- point_losses(fit$loss, output, y$masked_fill(missing, 0)$unsqueeze(3), levels)$mean(3)
  if (!is.null(samples$weights)) {
    each <- each * gather_rows(samples$weights, rows, device)
  }
  each$masked_fill(missing, 0)$sum()
}

# Adam, in the state that `saved` holds, or at its start.
torch_adam <- function(parameters, saved, device) {
  optimizer <- torch::optim_adam(unname(parameters))
  state <- optimizer$state_dict()
  state$state <- lapply(stats::setNames(nm = seq_along(parameters)), function(i) {
    moment <- function(arrays) {
      if (is.null(arrays)) torch::torch_zeros_like(parameters[[i]]) else float_tensor(arrays[[i]], device)
    }
    list(step = saved$step %||% 0, exp_avg = moment(saved$mean), exp_avg_sq = moment(saved$variance))
  })
  optimizer$load_state_dict(state)
  optimizer
}

torch_checkpoint <- function(parameters, optimizer) {
  state <- optimizer$state_dict()$state[as.character(seq_along(parameters))]
  list(
    weights = lapply(parameters, tensor_values),
    mean = lapply(state, function(each) tensor_values(each$exp_avg)),
    variance = lapply(state, function(each) tensor_values(each$exp_avg_sq)),
    step = as.double(state[[1]]$step)
  )
}

# R torch hands each backward pass to threads of its own, and a fork of a process that has run one lacks them.
fit_backward <- function(loss) {
  if (native_is_forked()) run_pass(native_lantern_backward(loss), ends_step = TRUE) else loss$backward()
}

torch_trainer <- function(fit, samples, memory, device) {
  module <- float_module(fit, device)
  module$convlstm$memory <- memory
  parameters <- module$parameters[module_keys(names(fit$weights))]
  optimizer <- torch_adam(parameters, fit$optimizer, device)
  saved <- rlang::env(checkpoint = torch_checkpoint(parameters, optimizer))

  sum_losses <- function(rows, piece, teaching, visit) {
    losses <- lapply(runs_of(length(rows), piece), function(run) {
      loss <- torch_loss(module, fit, samples, rows[run], teaching[run, , , , , drop = FALSE], device)
      visit(loss)
      loss$detach()
    })
    sum(tensor_values(torch::torch_stack(losses)))
  }
  list(
    evaluate = function(rows, piece) torch::with_no_grad(sum_losses(rows, piece, NULL, identity)),
    differentiate = function(rows, piece, teaching, total_weight) {
      optimizer$zero_grad()
      torch::with_enable_grad(sum_losses(rows, piece, teaching, function(loss) {
        fit_backward(loss / total_weight)
      }))
    },
    update = function(learning_rate, clip) {
      if (clip > 0) {
        # nn_utils_clip_grad_norm_() adds 1e-6 to the norm, which shows when gradients are small.
        gradients <- lapply(parameters, function(parameter) parameter$grad)
        norm <- torch::torch_stack(lapply(unname(gradients), function(gradient) gradient$norm()))$norm()
        excess <- (norm / clip)$clamp_min(1)
        lapply(gradients, function(gradient) gradient$div_(excess))
      }
      optimizer$param_groups[[1]]$lr <- learning_rate
      optimizer$step()
    },
    is_finite = function() all(vapply(parameters, function(weight) weight$isfinite()$all()$item(), TRUE)),
    keep = function() saved$checkpoint <- torch_checkpoint(parameters, optimizer),
    kept = function() saved$checkpoint,
    free = function() NULL
  )
}
