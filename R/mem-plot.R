# Okabe and Ito's colours, which stay distinct under colour blindness.
memory_colours <- c(
  live = "#0072B2",
  garbage = "#E69F00",
  cached = "#D5D5D5",
  peak = "#000000",
  evaluation = "#009E73",
  limit = "#D55E00"
)

profile_colours <- c(
  parameters = "#000000",
  gradients = "#009E73",
  optimizer = "#CC79A7",
  activations = "#0072B2",
  temporaries = "#E69F00"
)

timeline_colours <- c(
  weights = "#555555",
  gradients = "#009E73",
  optimizer = "#CC79A7",
  activations = "#0072B2",
  other = "#56B4E9",
  garbage = "#E69F00"
)

# The unit for an axis that reaches `top` bytes, under its name.
axis_unit <- function(top) {
  units <- c(KiB = 2^10, MiB = 2^20, GiB = 2^30)
  units[max(1, which(top >= 2 * units))]
}

# The `n` largest rows in their order, and the sum of the rest. Empty ones are left out.
largest_rows <- function(sizes, n) {
  sizes <- sizes[rowSums(sizes) > 0, , drop = FALSE]
  is_large <- rank(-rowSums(sizes), ties.method = "first") <= n
  rbind(
    sizes[is_large, , drop = FALSE],
    `(others)` = if (!all(is_large)) colSums(sizes[!is_large, , drop = FALSE])
  )
}

draw_profile <- function(sizes, main, ...) {
  unit <- axis_unit(max(rowSums(sizes)))
  labels <- max(graphics::strwidth(rownames(sizes), "inches"))
  margin <- min(labels + 0.4, graphics::par("fin")[[1]] / 2)
  before <- graphics::par(mai = replace(graphics::par("mai"), 2, margin))
  on.exit(graphics::par(before))
  graphics::barplot(
    t(sizes[rev(seq_len(nrow(sizes))), , drop = FALSE]) / unit,
    horiz = TRUE,
    las = 1,
    col = profile_colours,
    border = NA,
    xlim = range(pretty(c(0, rowSums(sizes) / unit))),
    xlab = names(unit),
    ...
  )
  graphics::title(main, line = 2.6)
  graphics::legend(
    graphics::grconvertX(0.5, "nfc"),
    graphics::par("usr")[[4]],
    names(profile_colours),
    fill = profile_colours,
    border = NA,
    horiz = TRUE,
    xjust = 0.5,
    yjust = 0,
    bty = "n",
    cex = 0.85,
    xpd = TRUE
  )
}

draw_band <- function(at, low, high, colour) {
  graphics::polygon(c(at, rev(at)), c(low, rev(high)), col = colour, border = NA)
}

# Where each request of a timeline ends, from 0 to 1. Time cannot be used, as measuring slows the step. So larger
# requests are wider, and no phase is too narrow to read.
timeline_edges <- function(timeline) {
  phase <- factor(timeline$phase, unique(timeline$phase))
  sizes <- as.double(timeline$requested)
  widths <- sizes + stats::ave(sizes, phase) / 10
  totals <- stats::ave(widths, phase, FUN = sum)
  widths <- widths / totals * pmax(totals / sum(widths), 0.2)
  cumsum(widths) / sum(widths)
}

draw_timeline <- function(timeline, main) {
  peak <- timeline_peak(timeline)
  unit <- axis_unit(peak$bytes)
  levels <- cbind(0, stacked_levels(timeline) / unit)
  top <- peak$bytes / unit
  ends <- timeline_edges(timeline)
  starts <- c(0, utils::head(ends, -1))

  graphics::plot.new()
  graphics::plot.window(0:1, c(0, 1.15 * top), xaxs = "i", yaxs = "i")
  # From the top down, each over the one before, which leaves no seams.
  for (kind in rev(seq_along(timeline_kinds))) {
    at <- c(rbind(starts, ends))
    draw_band(at, 0 * at, rep(levels[, kind + 1], each = 2), timeline_colours[[kind]])
  }
  is_last <- !duplicated(timeline$phase, fromLast = TRUE)
  borders <- c(0, ends[is_last])
  graphics::segments(borders, 0, y1 = top, lty = 3)
  graphics::axis(1, borders, labels = FALSE)
  graphics::mtext(timeline$phase[is_last], 1, 0.7, at = borders[-1] - diff(borders) / 2, cex = graphics::par("cex"))
  graphics::axis(2, las = 1)
  graphics::box()
  graphics::title(main, line = 2.9)
  graphics::title(xlab = "requests for memory, in order", ylab = names(unit))

  at <- (starts[[peak$row]] + ends[[peak$row]]) / 2
  label <- paste("peak of", peak$text)
  cex <- min(0.9, 0.96 / graphics::strwidth(label))
  half <- graphics::strwidth(label, cex = cex) / 2 + 0.01
  graphics::points(at, 1.02 * top, pch = 25, bg = "black", xpd = TRUE)
  graphics::text(min(max(at, half), 1 - half), 1.09 * top, label, cex = cex)
  graphics::legend(
    graphics::grconvertX(0.5, "nfc"),
    graphics::par("usr")[[4]],
    c("weights", "gradients", "optimizer state", "activations", "other tensors", "garbage"),
    fill = timeline_colours,
    border = NA,
    ncol = 3,
    xjust = 0.5,
    yjust = 0,
    bty = "n",
    cex = 0.85,
    xpd = TRUE
  )
}

# The report's epochs, each with the place on the axis of `trace` at which it ends.
epoch_ends <- function(trace, report) {
  epochs <- epoch_trace(report)
  epochs$end <- if (attr(trace, "unit") == "step") epochs$last_step %||% cumsum(epochs$steps) else epochs$epoch
  epochs
}

# One for each epoch that had evaluation, and after the last epoch one for each such step. A loop that only
# evaluates has none, as its line of peaks says it all.
evaluation_peaks <- function(trace, epochs) {
  later <- trace[trace$step > max(epochs$end, 0), ]
  peaks <- data.frame(
    step = c(pmax(epochs$end, min(trace$step)), later$step),
    peak = c(epochs$eval_peak, later$eval_peak)
  )
  peaks[!is.na(peaks$peak) & any(!is.na(trace$train_peak)), ]
}

# A line up to `height` where each epoch ends, and its number above the plot. Of many epochs, only round ones get them.
mark_epochs <- function(epochs, height) {
  edges <- graphics::par("usr")[1:2]
  middles <- (pmax(epochs$end - epochs$steps, edges[[1]]) + epochs$end) / 2
  is_few <- nrow(epochs) <= 30
  shown <- epochs$steps > 0 & (is_few | epochs$epoch %in% pretty(epochs$epoch, 10))
  if (any(shown)) {
    graphics::segments(epochs$end[shown], 0, y1 = height, col = "grey40", lty = 3)
    at <- if (is_few) middles else epochs$end
    graphics::axis(3, at[shown], epochs$epoch[shown], tick = FALSE, line = -0.8, cex.axis = 0.85)
    graphics::mtext("epoch  ", 3, line = 0.2, at = edges[[1]], adj = 1, cex = 0.85 * graphics::par("cex"))
  }
}

#' @rdname mem_report
#' @param y Not used.
#' @param main The plot's title.
#' @export
plot.torchmem_report <- function(x, y, ..., main = NULL) {
  about <- attr(x, "about")
  trace <- memory_trace(x, unfinished = TRUE)
  if (nrow(trace) == 0) {
    abort_input("The report has no steps or epochs to plot.")
  }
  trace <- with_epoch_peaks(trace, x)
  epochs <- epoch_ends(trace, x)
  evaluations <- evaluation_peaks(trace, epochs)
  # The line is training's wherever evaluation has marks of its own.
  peak <- if (nrow(evaluations) > 0) trace$train_peak else trace$peak
  if (nrow(trace) == 1) {
    trace <- structure(trace[c(1, 1), ], unit = attr(trace, "unit"))
    trace$step <- trace$step + c(-0.5, 0.5)
    peak <- rep(peak, 2)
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
    evaluations$peak,
    limit,
    pmin(wanted, 4 * max(trace$peak, limit, na.rm = TRUE)),
    2^10,
    na.rm = TRUE
  )
  unit <- axis_unit(top)
  plot(
    range(trace$step) + c(0, 0.02 * any(failed) * diff(range(trace$step))),
    c(0, 1.25 * top / unit),
    type = "n",
    xaxs = "i",
    yaxs = "i",
    xaxt = "n",
    las = 1,
    xlab = attr(trace, "unit"),
    ylab = names(unit),
    ...
  )
  has_marks <- attr(trace, "unit") == "step" && nrow(epochs) > 0
  main <- main %||% memory_heading("Memory", about$device, about$managed, about$sampled)
  graphics::title(main, line = if (has_marks) 2.2 else NA)
  ticks <- unique(round(graphics::axTicks(1)))
  graphics::axis(1, ticks, format(ticks, scientific = FALSE, trim = TRUE))
  draw_band(trace$step, allocated / unit, reserved / unit, memory_colours[["cached"]])
  draw_band(trace$step, live / unit, allocated / unit, memory_colours[["garbage"]])
  draw_band(trace$step, 0 * live, live / unit, memory_colours[["live"]])
  if (has_marks) {
    mark_epochs(epochs, 1.04 * top / unit)
  }
  graphics::lines(trace$step, peak / unit, col = memory_colours[["peak"]], lwd = 1.5)
  graphics::points(
    evaluations$step,
    evaluations$peak / unit,
    pch = 17,
    col = memory_colours[["evaluation"]],
    xpd = TRUE
  )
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
    row.names = c(names(memory_colours), "refused"),
    label = c(names(memory_colours), "refused"),
    colour = c(memory_colours, memory_colours[["limit"]]),
    pch = c(15, 15, 15, NA, 17, NA, 4),
    lty = c(NA, NA, NA, 1, NA, 2, NA)
  )[c(TRUE, TRUE, TRUE, TRUE, nrow(evaluations) > 0, any(!is.na(limit)), any(failed)), ]
  if (nrow(evaluations) > 0) {
    key[c("peak", "evaluation"), "label"] <- c("training peak", "evaluation peak")
  }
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
