# Why a request for memory failed. mem_explain() fills in a failure from a message, and
# mem_diagnose() from the log, and both ask failure_cause().

# Whose memory ran out, and the device that it is on. "r" is R's own heap, and "job" the allowance
# of a batch job or a container.
platforms <- c(cuda = "cuda", rocm = "cuda", mps = "mps", cpu = "cpu", r = "cpu", job = "cpu")

# Sizes are NA where they are not known. `others` is what other processes hold, and takes in this
# process's own GPU context where the two cannot be told apart. `unusable` is cached, but was no
# use to the request. `says` is what a message's wording alone tells. `spill_stop` is one of
# `spill_stops`, if that kept tensors from making room.
new_failure <- function(
  platform,
  requested = NA,
  total = NA,
  allocated = NA,
  reserved = NA,
  free = NA,
  limit = NA,
  others = NA,
  others_has_context = TRUE,
  unusable = reserved - allocated,
  says = NA,
  spill_stop = NA,
  spill_cap = NA
) {
  mget(names(formals()))
}

# Why spilling may stop. The log has the position of one, or 0.
spill_stops <- c("cap", "disk", "main_memory", "mappings")

logged_spill_stop <- function(number) {
  spill_stops[match(number %||% 0, seq_along(spill_stops))]
}

spill_stop_evidence <- function(stop, cap) {
  if (!is.na(stop)) {
    reason <- switch(
      stop,
      cap = paste0("its file had reached the cap", known_sizes(" of %s", cap)),
      disk = "its file could not be written, as happens on a full disk",
      main_memory = "main memory was full too",
      mappings = "its file held as many tensors as the system allows"
    )
    paste0("More tensors could have moved out, but spilling had stopped: ", reason, ".")
  }
}

# Few machines have this much, so it stands in for a total that is not known.
implausible_request <- 64 * 2^30

# Shares of the device from which each explains a failure.
fragmented_share <- 0.15
others_share <- c(alone = 0.25, with_context = 0.4)
spare_share <- 0.1

failure_cause <- function(failure) {
  total <- failure$total
  is_limited <- !is.na(failure$limit) && !isTRUE(failure$free < failure$requested)
  room <- if (is_limited) failure$limit else total
  is_fragmented <- isTRUE(failure$unusable >= max(failure$requested, fragmented_share * room))
  if (failure$says %in% names(cause_titles)) {
    failure$says
  } else if (isTRUE(failure$requested > if (is.na(total)) implausible_request else total)) {
    "oversized_request"
  } else if (is_limited) {
    if (is_fragmented) "fragmentation" else "limit"
  } else if (has_room_to_spare(failure)) {
    "unknown"
  } else if (isTRUE(failure$others > others_share[[1 + failure$others_has_context]] * total)) {
    "other_process"
  } else if (is_fragmented) {
    "fragmentation"
  } else if (is.na(total) || is.na(failure$allocated)) {
    "unknown"
  } else {
    "full"
  }
}

has_room_to_spare <- function(failure) {
  isTRUE(failure$free > failure$requested + spare_share * failure$total)
}

# What bears out `cause`. A line is left out unless all its sizes are known.
failure_evidence <- function(failure, cause) {
  switch(
    cause,
    full = known_sizes(
      'Of the %s reserved, only %s was not in use, so lowering "reserved" cannot help.',
      failure$reserved,
      failure$unusable
    ),
    fragmentation = known_sizes(
      "%s was reserved but unused, in pieces too small for the request.",
      failure$unusable
    ),
    limit = c(
      if (failure$platform == "job") "The job or container went over the memory that it was given.",
      known_sizes("The limit was %s.", failure$limit),
      known_sizes("%s was still free.", failure$free)
    ),
    other_process = known_sizes("Others held about %s of the %s.", failure$others, failure$total),
    oversized_request = if (is.na(failure$total)) "That is more than most machines can give one tensor.",
    unknown = if (has_room_to_spare(failure)) {
      with_sizes("%s was still free, so the device itself was not full.", failure$free)
    } else if (failure$says %in% "workspace") {
      "cuDNN most often says this when it has no room for a workspace, but may also refuse the shapes."
    } else if (failure$says %in% "killed") {
      "A shell says this of a process that got SIGKILL, most often from the kernel when memory ran out."
    } else {
      "The message does not say how full the device was."
    }
  )
}
