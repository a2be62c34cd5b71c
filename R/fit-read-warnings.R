# Data that would train without an error, and give a useless fit.

# How far `value` lies from the `others`, in units of their range.
remoteness <- function(value, others) {
  if (length(others) == 0 || min(others) == max(others)) {
    return(0)
  }
  max(min(others) - value, value - max(others)) / (max(others) - min(others))
}

# The value that seems to stand for missing data in `frames`, (frame, cell), or NULL. `extremes` are
# those of all frames of the channel.
find_fill_value <- function(frames, extremes) {
  values <- frames[!is.na(frames)]
  if (length(values) == 0) {
    return(NULL)
  }
  for (value in unique(c(range(values), extremes))) {
    distance <- remoteness(value, values[values != value])
    # Class labels are neighbouring whole numbers, and may well hold their cells.
    if (distance <= 0.5 || (any(abs(values - value) == 1) && all(values %% 1 == 0))) {
      next
    }
    # Real data reach far out now and then, and may be mostly zero. A mask holds its cells throughout.
    hits <- colSums(frames == value, na.rm = TRUE)
    is_mask <- nrow(frames) > 2 && sum(hits) > 0 && all(hits == 0 | hits == colSums(!is.na(frames)))
    if (is_mask || (value != 0 && distance > if (sum(hits) > 1) 10 else 100)) {
      return(value)
    }
  }
  NULL
}

# A fill value is a channel's least or greatest, which `range` has. It is compared with a bounded number of frames
# from all over the array. Returns whether it has warned.
warn_of_fill_values <- function(view, arg, range = measure_range(view)) {
  force(range)
  view <- middle_strip(view)
  sizes <- view$sizes
  if (is_uniform(view)) {
    view$sizes[c("time", "width")] <- c(1, sizes[["time"]])
    view$strides[["width"]] <- view$strides[["time"]]
    sizes <- view$sizes
  }
  chosen <- spread_over(prod(sizes[1:2]), max(values_at_once %/% 4 %/% prod(sizes[3:5]), 4)) - 1
  frames <- lapply(chosen, function(i) {
    frame_at(narrow_view(view, "sample", i %% sizes[[1]] + 1, 1), i %/% sizes[[1]] + 1)
  })
  frames <- array(unlist(frames), c(sizes[["channel"]], prod(sizes[4:5]), length(chosen)))
  found <- unique(unlist(lapply(seq_len(sizes[["channel"]]), function(channel) {
    find_fill_value(t(matrix(frames[channel, , ], ncol = length(chosen))), range[, channel])
  })))
  if (length(found) > 0) {
    cli::cli_warn(
      c(
        "{.arg {arg}} holds {vapply(found, format, '')}, far from its other values.",
        i = "If that stands for missing data, make it NA, or it will spoil the scaling and the forecasts."
      ),
      class = "torchmem_warning_fill_value"
    )
  }
  length(found) > 0
}

warn_of_saturation <- function(largest) {
  if (largest > 50) {
    cli::cli_warn(
      c(
        "The data reach {signif(largest, 3)}, which saturates the gates and makes learning very slow.",
        i = "Use {.code scale = TRUE}."
      ),
      class = "torchmem_warning_unscaled"
    )
  }
}

# A hint for a series that was read in the default order, though its last dimension looks like the time.
layout_hint <- function(data) {
  sizes <- data$sizes
  if (data$guessed && !is.null(data$window) && sizes[["width"]] > 2 * max(sizes[c("time", "height")])) {
    sprintf(
      'The last dimension, of %.0f, was read as the width. If it is time, give `layout`, such as c("y", "x", "time").',
      sizes[["width"]]
    )
  }
}
