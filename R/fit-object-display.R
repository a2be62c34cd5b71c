#' Look at a fitted ConvLSTM
#'
#' `print()` gives the model, its last losses and the sizes of its data. `summary()` adds the layers,
#' the course of the losses and the memory used. `plot()` draws the losses, and
#' one sample's truth beside its forecast one step ahead: the last held-out sample if there is
#' one, and else the first. Of a large grid it draws one crop, without coordinates.
#'
#' @param x,object A fit from [convlstm_fit()].
#' @param y,... Not used.
#' @param which The panels to draw, of `"truth"`, `"forecast"`, `"loss"` and `"memory"`.
#' @returns `summary()` returns a list that prints well. The others return `x`, invisibly.
#' @name convlstm_fit-methods
#' @examplesIf torchmem_sitrep()$native
#' fit <- convlstm_fit(moving_beams(8), hidden_dims = c(4, 1), epochs = 5)
#' summary(fit)
#' plot(fit, which = c("truth", "forecast", "loss", "memory"))
NULL

stop_reasons <- c(
  untrained = "not trained here",
  completed = "completed",
  early = "stopped early",
  interrupted = "interrupted",
  diverged = "stopped when the loss was no longer finite",
  memory = "stopped when memory ran out",
  failed = "stopped by an error"
)

count_text <- function(count, noun) {
  paste0(format(count, big.mark = ",", scientific = FALSE), " ", noun, if (count != 1) "s")
}

# A channel's name and units, as far as they are known. NULL if neither is.
variable_text <- function(variables, channel) {
  units <- variables$units[channel]
  words <- c(variables$names[channel], if (isTRUE(nzchar(units))) paste0("(", units, ")"))
  if (length(words) > 0) paste(words, collapse = " ")
}

data_line <- function(data) {
  sizes <- data$sizes
  if (!is.null(sizes)) {
    sprintf(
      "Data: %s%s of %s, on a grid of %.0f x %.0f (height x width)",
      if (is.null(data$window)) paste0(count_text(sizes[["sample"]], "sample"), ", each ") else "",
      count_text(sizes[["time"]], "frame"),
      count_text(sizes[["channel"]], "channel"),
      sizes[["height"]],
      sizes[["width"]]
    )
  }
}

forecast_line <- function(fit) {
  data <- fit$data
  model <- fit$model
  extras <- c(
    if (has_cycle(data)) paste("a season of", signif(data$season$period, 5)),
    if (!is.null(data$static)) count_text(nrow(data$static), "static field"),
    if (!is.null(data$future)) paste(count_text(length(data$future), "input"), "known ahead"),
    if (model$patch > 1) sprintf("%.0f x %.0f patches", model$patch, model$patch)
  )
  if (!is.null(data$steps)) {
    paste0(
      if (model$pooled || data$is_whole || !is.null(data$classes)) {
        ahead <- if (model$horizon > 1) paste0(", at ", count_text(model$horizon, "lead"))
        paste0("Gives ", target_text(fit), ahead, ", from ", count_text(data$steps, "frame"))
      } else {
        paste0("Forecasts ", count_text(model$horizon, "frame"), " from ", data$steps)
      },
      if (model$residual && is.null(data$baseline)) ", as changes",
      if (!is.null(model$quantiles)) paste0(", at quantiles ", toString(model$quantiles)),
      if (length(extras) > 0) paste0(", with ", cli::ansi_collapse(extras))
    )
  }
}

fit_lines <- function(fit) {
  kept <- kept_losses(fit)
  c(
    sprintf(
      "Conv%s with hidden sizes %s%s: %s",
      toupper(cell_name(fit$architecture)),
      toString(fit$architecture$hidden_dims),
      if (has_head(fit)) " and a linear head" else "",
      count_text(sum(lengths(fit$weights)), "weight")
    ),
    paste0(count_text(nrow(fit$history), "epoch"), ", ", stop_reasons[[fit$stopped]]),
    if (length(kept) > 0) {
      sprintf(
        "Weights of epoch %d (%s): %s",
        fit$kept_epoch,
        fit$loss,
        toString(paste(sub("_", " ", names(kept)), signif(kept, 3)))
      )
    },
    data_line(fit$data),
    forecast_line(fit),
    baseline_line(fit),
    bands_line(fit),
    layout_hint(fit$data),
    constant_verdict(fit)
  )
}

#' @rdname convlstm_fit-methods
#' @export
print.convlstm_fit <- function(x, ...) {
  writeLines(fit_lines(check_fit(x)))
  invisible(x)
}

#' @rdname convlstm_fit-methods
#' @export
summary.convlstm_fit <- function(object, ...) {
  fit <- check_fit(object)
  architecture <- fit$architecture
  by_axis <- function(sizes) vapply(sizes, paste, "", collapse = " x ")
  epochs <- nrow(fit$history)
  structure(
    list(
      overview = fit_lines(fit),
      layers = data.frame(
        layer = seq_along(architecture$hidden_dims),
        inputs = layer_inputs(architecture),
        hidden = architecture$hidden_dims,
        kernel = by_axis(architecture$kernel_sizes),
        dilation = by_axis(architecture$dilations)
      ),
      history = fit$history[
        sort(unique(c(round(seq(0, epochs, length.out = 6)), min(epochs, 1), fit$kept_epoch))),
      ],
      peak = new_bytes(max(0, fit$memory$peak)),
      seconds = sum(fit$memory$seconds)
    ),
    class = "summary.convlstm_fit"
  )
}

#' @export
print.summary.convlstm_fit <- function(x, ...) {
  writeLines(c(x$overview, ""))
  print(x$layers, row.names = FALSE)
  if (nrow(x$history) > 0) {
    writeLines("")
    print(x$history, row.names = FALSE, digits = 3)
    writeLines(c("", sprintf("Trained for %.1f s, with a peak of %s allocated", x$seconds, format(x$peak))))
  }
  invisible(x)
}

draw_losses <- function(history, kept_epoch, name) {
  losses <- as.matrix(history[-1])
  colours <- line_colours[seq_len(ncol(losses))]
  is_positive <- all(losses > 0, na.rm = TRUE)
  limits <- range(losses, finite = TRUE)
  if (is_positive && ncol(losses) > 1) {
    limits[[2]] <- limits[[2]] * (limits[[2]] / limits[[1]])^0.25 # room for the legend
  }
  graphics::matplot(
    history$epoch,
    losses,
    type = if (nrow(losses) > 1) "l" else "p",
    lty = 1,
    lwd = 2,
    pch = 16,
    col = colours,
    log = if (is_positive) "y" else "",
    ylim = limits,
    xaxt = "n",
    xlab = "epoch",
    ylab = name,
    main = "Loss"
  )
  graphics::axis(1, unique(round(pretty(history$epoch))))
  if (ncol(losses) > 1) {
    graphics::abline(v = kept_epoch, lty = 3)
    graphics::legend("topright", c("training", "validation"), col = colours, lwd = 2, bty = "n")
  }
}

#' @rdname convlstm_fit-methods
#' @export
plot.convlstm_fit <- function(x, y, ..., which = c("truth", "forecast", "loss")) {
  fit <- check_fit(x)
  if (fit$model$pooled && missing(which)) {
    which <- "loss"
  }
  panels <- vapply(
    which,
    check_choice,
    "",
    c("truth", "forecast", "loss", "memory"),
    "which",
    rlang::current_env()
  )
  if (nrow(fit$history) == 0 || length(panels) == 0) {
    abort_input("There is nothing to plot: the fit must have an epoch, and {.arg which} a panel.")
  }
  is_map <- panels %in% c("truth", "forecast")
  if (any(is_map) && is.null(fit$example)) {
    abort_input(
      'The fit has no grid or ended before it made its example, so {.arg which} can only have "loss" and "memory".'
    )
  }
  local_panels(is_map, dim(fit$example$truth))
  grid <- if (all(dim(fit$example$truth) == fit_grid(fit))) fit$data$grid
  title <- function(what) toString(c(what, variable_text(fit$data$y_variables, 1), fit$example_time))
  for (panel in panels) {
    graphics::par(mar = c(4, 4, 3, 1))
    switch(
      panel,
      truth = draw_map(fit$example$truth, fit$example, grid, title("Truth")),
      forecast = draw_map(fit$example$forecast, fit$example, grid, title("Forecast")),
      loss = draw_losses(fit$history, fit$kept_epoch, fit$loss),
      memory = plot(mem_report(fit), main = "Memory")
    )
  }
  invisible(x)
}
