# A fit's network in R torch. src/libtorch/train/network.cpp defines the same network, function for
# function, and the two change together.

zero_missing <- function(tensor) {
  tensor$masked_fill(tensor$isnan(), 0)
}

fold_patches <- function(frames, patch) {
  if (patch == 1) {
    return(frames)
  }
  shape <- frames$shape
  folded <- ceiling(shape[4:5] / patch)
  spare <- folded * patch - shape[4:5]
  squares <- torch::nnf_pad(frames, c(0, spare[[2]], 0, spare[[1]]))$reshape(c(-1, rbind(folded, patch)))
  squares$permute(c(1, 3, 5, 2, 4))$reshape(c(shape[1:2], -1, folded))
}

unfold_patches <- function(folded, patch, levels, grid) {
  shape <- folded$shape
  squares <- folded$reshape(c(-1, patch, patch, shape[3:4]))$permute(c(1, 4, 2, 5, 3))
  squares$reshape(c(shape[[1]], levels, -1, shape[3:4] * patch))$narrow(4, 1, grid[[1]])$narrow(
    5,
    1,
    grid[[2]]
  )
}

stack_input <- function(frames, known, first, patch) {
  folded <- fold_patches(frames, patch)
  parts <- lapply(known, function(all) {
    part <- zero_missing(all$narrow(2, first, frames$size(2)))
    if (all(part$shape[4:5] == 1)) {
      part$expand(c(-1, -1, -1, folded$shape[4:5]))
    } else {
      fold_patches(part, patch)
    }
  })
  if (length(parts) == 0) folded else torch::torch_cat(c(list(folded), parts), 3)
}

ordered_levels <- function(raw, centre, median) {
  levels <- vector("list", raw$size(2))
  levels[[median]] <- centre
  for (i in median + seq_len(length(levels) - median)) {
    levels[[i]] <- levels[[i - 1]] + torch::nnf_softplus(raw$select(2, i))
  }
  for (i in rev(seq_len(median - 1))) {
    levels[[i]] <- levels[[i + 1]] - torch::nnf_softplus(raw$select(2, i))
  }
  torch::torch_stack(levels, 2)
}

# A function from a forecast, and the truth that may replace it, to the next input frame.
feedback_function <- function(module, fit, x) {
  if (!fit$model$feedback) {
    return(function(forecast, truth) torch::torch_zeros_like(x$select(2, 1)))
  }
  gain <- module$y_scale / module$x_scale
  offset <- (module$y_centre - module$x_centre) / module$x_scale
  missing <- if (!is.null(fit$data$never_seen)) torch::torch_tensor(fit$data$never_seen, device = x$device)
  function(forecast, truth) {
    if (fit$loss == "cross_entropy") {
      forecast <- forecast$sigmoid()
    }
    if (!is.null(truth)) {
      forecast <- torch::torch_where(truth$isnan(), forecast, truth)
    }
    frame <- forecast * gain + offset
    if (is.null(missing)) frame else frame$masked_fill(missing, 0)
  }
}

# From scaled inputs to the scaled output, (sample, lead, level, channel, height, width).
roll_out <- function(module, x, known, horizon, truth = NULL) {
  fit <- module_description(module)
  model <- fit$model
  levels <- fit_levels(fit)
  median <- median_level(fit)
  feed_back <- if (horizon > 1) feedback_function(module, fit, x)
  frames <- zero_missing(x)
  states <- NULL
  leads <- vector("list", horizon)
  for (lead in seq_len(horizon)) {
    input <- stack_input(frames, known, x$size(2) + lead - frames$size(2), model$patch)
    states <- module$convlstm(input, if (model$horizon > 1) states)[[2]]
    h <- states[[length(states)]][[1]]
    raw <- unfold_patches(
      if (is.null(module$head)) h else module$head(h),
      model$patch,
      length(levels),
      x$shape[4:5]
    )
    forecast <- raw$select(2, median)
    if (model$residual) {
      forecast <- forecast + frames$select(2, frames$size(2))
    }
    leads[[lead]] <- ordered_levels(raw, forecast, median)
    if (lead < horizon) {
      following <- feed_back(forecast, if (!is.null(truth)) truth$select(2, lead))$unsqueeze(2)
      slides <- model$horizon == 1 && frames$size(2) > 1
      frames <- if (slides) {
        torch::torch_cat(list(frames$narrow(2, 2, frames$size(2) - 1), following), 2)
      } else {
        following
      }
    }
  }
  torch::torch_stack(leads, 2)
}
