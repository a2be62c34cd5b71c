# Hears of R's collections through an unreachable object, whose finalizer leaves another behind.

arm_sentinel <- function() {
  if (isTRUE(the$sentinel_armed)) {
    return(invisible())
  }
  the$sentinel_armed <- TRUE
  # The finalizer reads gc(), which is an error if it has interrupted the lazy loading of that.
  force(base::gc)
  sentinel <- new.env(parent = emptyenv()) # reachable until its anchor is there
  reg.finalizer(sentinel, on_collection)
  # R drops whatever a finalizer registers unless a live entry precedes that finalizer in its list.
  the$sentinel_anchor <- new.env(parent = emptyenv())
  reg.finalizer(the$sentinel_anchor, identity)
  invisible()
}

on_collection <- function(sentinel) {
  the$sentinel_armed <- FALSE
  if (the$managing) {
    # First, as an error in what follows must not end the chain.
    arm_sentinel()
    # A finalizer runs on top of the frames of whatever started the collection.
    by_user <- is_users_gc(sys.nframe() - 1)
    native_host_collected(by_user)
    if (by_user && length(native_devices()) > 1 && !"torchmem" %in% getTaskCallbackNames()) {
      addTaskCallback(finish_release, name = "torchmem")
    }
  }
}

# R torch calls gc() too, from C++, and so without its name.
is_users_gc <- function(frame) {
  frame > 0 && identical(sys.function(frame), base::gc) && !is.function(sys.call(frame)[[1]])
}

# Other finalizers of the same collection may run after the sentinel's. A GPU returns what they
# free when it is next looked at, so look before the prompt comes back.
finish_release <- function(...) {
  lapply(native_devices(), native_stats)
  FALSE
}

# A function that says whether R has collected since.
watch_collections <- function() {
  collected <- FALSE
  reg.finalizer(new.env(parent = emptyenv()), function(sentinel) collected <<- TRUE)
  function() collected
}
