#' Look at a fitted ConvLSTM
#'
#' `print()` gives the model and its last losses. `summary()` adds the layers,
#' the course of the losses and the memory used. `plot()` draws the losses, and
#' one sample's truth beside its forecast: the last held-out sample if there is
#' one, and else the first.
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
  diverged = "stopped when the loss was no longer finite"
)

fit_lines <- function(fit) {
  kept <- fit$history[fit$history$epoch == fit$kept_epoch, -1, drop = FALSE]
  kept <- unlist(kept)[!is.na(kept)]
  c(
    sprintf(
      "ConvLSTM with hidden sizes %s%s: %s weights",
      toString(fit$architecture$hidden_dims),
      if (is.null(fit$weights$head.bias)) "" else " and a linear head",
      format(sum(lengths(fit$weights)), big.mark = ",")
    ),
    sprintf("%d epochs, %s", nrow(fit$history), stop_reasons[[fit$stopped]]),
    if (length(kept) > 0) {
      sprintf(
        "Weights of epoch %d (%s): %s",
        fit$kept_epoch,
        fit$loss,
        toString(paste(sub("_", " ", names(kept)), signif(kept, 3)))
      )
    }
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

# Row 1 is at the top, as in a matrix or an image.
draw_frame <- function(frame, limits, title) {
  graphics::image(
    0:ncol(frame),
    0:nrow(frame),
    t(frame[rev(seq_len(nrow(frame))), , drop = FALSE]),
    zlim = limits,
    col = grDevices::hcl.colors(64),
    asp = 1,
    axes = FALSE,
    main = title,
    ylab = "",
    xlab = sprintf("%.3g (dark) to %.3g (light)", limits[[1]], limits[[2]])
  )
}

draw_losses <- function(history, kept_epoch, name) {
  losses <- as.matrix(history[-1])
  colours <- memory_colours[c("live", "garbage")][seq_len(ncol(losses))]
  graphics::matplot(
    history$epoch,
    losses,
    type = if (nrow(losses) > 1) "l" else "p",
    lty = 1,
    lwd = 2,
    pch = 16,
    col = colours,
    log = if (all(losses > 0, na.rm = TRUE)) "y" else "",
    xlab = "epoch",
    ylab = name,
    main = "Loss"
  )
  if (ncol(losses) > 1) {
    graphics::abline(v = kept_epoch, lty = 3)
    graphics::legend("topright", c("training", "validation"), col = colours, lwd = 2, bty = "n")
  }
}

#' @rdname convlstm_fit-methods
#' @export
plot.convlstm_fit <- function(x, y, ..., which = c("truth", "forecast", "loss")) {
  fit <- check_fit(x)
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
  withr::local_par(mfrow = if (length(panels) == 4) c(2, 2) else c(1, length(panels)), mar = c(4, 4, 3, 1))
  limits <- range(fit$example, finite = TRUE)
  for (panel in panels) {
    switch(
      panel,
      truth = draw_frame(fit$example$truth, limits, "Truth"),
      forecast = draw_frame(fit$example$forecast, limits, "Forecast"),
      loss = draw_losses(fit$history, fit$kept_epoch, fit$loss),
      memory = plot(mem_report(fit), main = "Memory")
    )
  }
  invisible(x)
}
