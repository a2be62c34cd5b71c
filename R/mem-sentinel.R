# Hears of R's collections through an unreachable object, whose finalizer leaves another behind.

arm_sentinel <- function() {
  if (isTRUE(the$sentinel_armed)) {
    return(invisible())
  }
  the$sentinel_armed <- TRUE
  reg.finalizer(new.env(parent = emptyenv()), on_collection)
  # R drops whatever a finalizer registers unless a live entry precedes that finalizer in its list.
  the$sentinel_anchor <- new.env(parent = emptyenv())
  reg.finalizer(the$sentinel_anchor, identity)
  invisible()
}

on_collection <- function(sentinel) {
  the$sentinel_armed <- FALSE
  if (the$managing) {
    # A finalizer runs on top of the frames of whatever started the collection.
    caller <- sys.nframe() - 1
    native_host_collected(by_user = caller > 0 && identical(sys.function(caller), base::gc))
    arm_sentinel()
  }
}
