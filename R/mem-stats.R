#' Memory in use now
#'
#' `mem_stats()` reads a device's counters. They come from the allocator, so they
#' are exact on every thread, and cover the tensors made since torchmem was
#' loaded. `mem_reset_peak()` restarts the peak from what is allocated now.
#' `mem_release()` collects garbage and returns the cache to the system.
#'
#' @inheritParams mem_manage
#' @returns `mem_stats()` returns a list, with sizes as [bytes][torchmem_bytes]:
#'
#' * `allocated`: held by tensors, garbage included.
#' * `cached`: free, but kept for reuse. Of that, `split` is stuck in CUDA
#'   segments that also hold tensors.
#' * `reserved`: both together.
#' * `peak`: the most allocated since `mem_reset_peak()`.
#' * `limit`: from [mem_manage()], or `Inf`.
#' * `free`, `total`: the device's memory. On the CPU they allow for a container's
#'   limit. On CUDA, `total - free - reserved` is CUDA's own context and other
#'   processes. A card's `free` is `NA` until you have used that card.
#' * `resident`: the whole process, in main memory.
#' * `garbage_freed`, `cache_released`, `collections`, `collection_time`: what
#'   torchmem has done so far.
#' * `retries`, `failures`: requests that needed an emptied CUDA cache, and
#'   requests that failed.
#' * `device`, `managed`, and `sampled`, which is `TRUE` in the portable build and
#'   on `"mps"`. There the peak is only the most that was seen. In the portable
#'   build the CPU's `allocated` is the resident size, which on a Mac includes the
#'   GPU's tensors, and a CUDA card's `free` and `total` are unknown.
#'
#' `mem_reset_peak()` returns the old peak, and `mem_release()` the drop in
#' `reserved`, both invisibly.
#' @export
#' @examples
#' mem_stats()
#' mem_reset_peak()
#' mem_release()
mem_stats <- function(device = NULL) {
  device_stats(find_device(device))
}

device_stats <- function(device) {
  raw <- as.list(native_stats(device$name))
  raw$cached <- raw$reserved - raw$allocated
  sizes <- c(
    "allocated",
    "cached",
    "split",
    "reserved",
    "peak",
    "limit",
    "free",
    "total",
    "resident",
    "garbage_freed",
    "cache_released"
  )
  structure(
    c(
      list(device = device$name),
      lapply(raw[sizes], new_bytes),
      raw[c("steps", "collections", "collection_time", "retries", "failures")],
      list(managed = the$managing, sampled = !device$exact)
    ),
    class = "torchmem_stats"
  )
}

#' @rdname mem_stats
#' @export
mem_reset_peak <- function(device = NULL) {
  device <- find_device(device)
  invisible(new_bytes(native_reset_peak(device$name)))
}

#' @rdname mem_stats
#' @export
mem_release <- function(device = NULL) {
  device <- find_device(device)
  reserved <- function() native_stats(device$name)[["reserved"]]
  before <- reserved()
  native_collect(full = TRUE)
  native_release(device$name)
  flush_torch_cache()
  invisible(new_bytes(max(before - reserved(), 0)))
}

memory_heading <- function(what, device, managed, sampled) {
  notes <- c(if (managed) "managed" else "not managed", if (sampled) "peaks are sampled" else "exact")
  paste0(what, " on ", device, " (", paste(notes, collapse = "; "), ")")
}

# Lines of aligned names and sizes, leaving out those that do not apply.
format_sizes <- function(sizes) {
  sizes <- unlist(lapply(sizes, as.double))
  sizes <- sizes[is.finite(sizes)]
  paste0("  ", format(gsub("_", " ", names(sizes))), "  ", format(format_bytes(sizes), justify = "right"))
}

#' @export
print.torchmem_stats <- function(x, ...) {
  shown <- x[c("allocated", "cached", "split", "reserved", "peak", "limit", "free", "total")]
  if (x$device == "cpu") {
    shown$resident <- x$resident
  } else {
    shown$context_and_others <- x$total - x$free - x$reserved
  }
  writeLines(c(memory_heading("Memory", x$device, x$managed, x$sampled), format_sizes(shown)))
  invisible(x)
}
