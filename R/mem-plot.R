# Okabe and Ito's colours, which stay distinct under colour blindness.
memory_colours <- c(
  live = "#0072B2",
  garbage = "#E69F00",
  cached = "#D5D5D5",
  peak = "#000000",
  limit = "#D55E00"
)

# The report's finest record, as plain numbers: by step where there are steps, else by epoch.
memory_trace <- function(report) {
  steps <- attr(report, "about")$steps
  if (!is.null(steps) && nrow(steps) > 0) {
    return(structure(steps, unit = "step"))
  }
  trace <- list2DF(lapply(report[epoch_columns], as.double))
  trace[c("step", "kept")] <- trace[c("epoch", "allocated")]
  trace$live <- ifelse(trace$collections > 0 | attr(report, "about")$managed, trace$kept, NA_real_)
  trace[c("refused", "backward", "exact", "split")] <- list(numeric(nrow(trace)))
  structure(trace, unit = "epoch", tags = report[setdiff(names(report), epoch_columns)])
}

draw_band <- function(at, low, high, colour) {
  graphics::polygon(c(at, rev(at)), c(low, rev(high)), col = colour, border = NA)
}

#' @rdname mem_report
#' @param y Not used.
#' @param main The plot's title.
#' @export
plot.torchmem_report <- function(x, y, ..., main = NULL) {
  about <- attr(x, "about")
  trace <- memory_trace(x)
  if (nrow(trace) == 0) {
    abort_input("The report has no steps or epochs to plot.")
  }
  if (nrow(trace) == 1) {
    trace <- structure(trace[c(1, 1), ], unit = attr(trace, "unit"))
    trace$step <- trace$step + c(-0.5, 0.5)
  }
  # Where no collection ran, what is never freed afterwards stands in for what is live.
  live <- ifelse(is.na(trace$live), rev(cummin(rev(trace$kept))), trace$live)
  allocated <- pmax(trace$allocated, live)
  reserved <- pmax(trace$kept + trace$cached, allocated)
  failed <- trace$refused > 0
  wanted <- (trace$kept + trace$refused)[failed]
  limit <- replace(trace$limit, is.infinite(trace$limit), NA)

  top <- max(
    reserved,
    trace$peak,
    limit,
    pmin(wanted, 4 * max(trace$peak, limit, na.rm = TRUE)),
    2^10,
    na.rm = TRUE
  )
  unit <- if (top >= 2^31) {
    c(GiB = 2^30)
  } else if (top >= 2^21) {
    c(MiB = 2^20)
  } else {
    c(KiB = 2^10)
  }
  plot(
    range(trace$step) + c(0, 0.02 * any(failed) * diff(range(trace$step))),
    c(0, 1.25 * top / unit),
    type = "n",
    xaxs = "i",
    yaxs = "i",
    las = 1,
    xlab = attr(trace, "unit"),
    ylab = names(unit),
    main = main %||% memory_heading("Memory", about$device, about$managed, about$sampled),
    ...
  )
  draw_band(trace$step, allocated / unit, reserved / unit, memory_colours[["cached"]])
  draw_band(trace$step, live / unit, allocated / unit, memory_colours[["garbage"]])
  draw_band(trace$step, 0 * live, live / unit, memory_colours[["live"]])
  graphics::lines(trace$step, trace$peak / unit, col = memory_colours[["peak"]], lwd = 1.5)
  graphics::lines(trace$step, limit / unit, col = memory_colours[["limit"]], lwd = 2, lty = 2)
  graphics::points(
    trace$step[failed],
    pmin(wanted, top) / unit,
    pch = 4,
    lwd = 2,
    col = memory_colours[["limit"]],
    xpd = TRUE
  )
  graphics::box()

  key <- data.frame(
    label = c(names(memory_colours), "refused"),
    colour = c(memory_colours, memory_colours[["limit"]]),
    pch = c(15, 15, 15, NA, NA, 4),
    lty = c(NA, NA, NA, 1, 2, NA)
  )[c(TRUE, TRUE, TRUE, TRUE, any(!is.na(limit)), any(failed)), ]
  graphics::legend(
    "top",
    paste0(key$label, "   "),
    col = key$colour,
    pch = key$pch,
    lty = key$lty,
    lwd = 2,
    pt.cex = 1.6,
    seg.len = 1.4,
    ncol = ceiling(nrow(key) / 2),
    bty = "n",
    cex = 0.85
  )
  invisible(x)
}
