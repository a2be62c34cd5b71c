# Okabe and Ito's colours, which stay distinct under colour blindness.
memory_colours <- c(
  live = "#0072B2",
  garbage = "#E69F00",
  cached = "#D5D5D5",
  peak = "#000000",
  limit = "#D55E00"
)

profile_colours <- c(
  parameters = "#000000",
  gradients = "#009E73",
  optimizer = "#CC79A7",
  activations = "#0072B2",
  temporaries = "#E69F00"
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
    main = main %||% memory_heading("Memory", about$device, about$managed, about$sampled),
    ...
  )
  ticks <- unique(round(graphics::axTicks(1)))
  graphics::axis(1, ticks, format(ticks, scientific = FALSE, trim = TRUE))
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
