# Reads the figures out of an out-of-memory message.
#
# Pasted text is wrapped at any column and quoted in many ways, so it is matched in lower case, with
# all white space and quoting taken out.

longest_message <- 2^20

squash_text <- function(text) {
  text <- iconv(enc2utf8(text), "UTF-8", "ASCII", sub = " ")
  text <- gsub("\033\\[[0-9;]*[A-Za-z]", "", text)
  text <- gsub("\\\\[nrt]", "\n", text)
  text <- gsub("&(quot|gt|nbsp|#39);|<br ?/?>", " ", text)
  # The line prefixes of print(), and of logs with time stamps or ranks.
  text <- gsub("(?m)^[ \t>#]*(\\[[^]\n]{1,40}\\]:? )+", "", text, perl = TRUE)
  tolower(gsub("[][[:space:][:cntrl:]>#!|*`'\"\\\\]", "", text))
}

# How each kind of message begins, and its device.
message_openings <- c(
  "cudaoutofmemory" = "cuda",
  "cuda(runtime)?error(\\([0-9]+\\))?:outofmemory" = "cuda",
  "wouldexceedallowedmemory" = "cuda",
  "cu(blas|dnn)_status_alloc_failed" = "cuda",
  "mpsbackendoutofmemory" = "mps",
  "torchmem:cpuoutofmemory" = "cpu",
  "defaultcpuallocator:(cantallocate|notenough)memory" = "cpu",
  "cannotallocatevectorofsize" = "cpu"
)

# @ stands for the size.
message_fields <- list(
  requested = c("triedtoallocate@", "requested:@", "vectorofsize@"),
  total = c("gpu[0-9]+;@totalcapacity", "totalcapaci?tyof@", "devicelimit:@", "maxallowed:@"),
  allocated = c(
    "[;(]@alreadyallocated",
    "memory@isallocatedbypytorch",
    "currentlyallocated:@",
    "mpsallocated:@"
  ),
  reserved = ";@reservedintotal",
  cached = c(";@cached", "and@isreservedbypytorchbutunallocated"),
  free = c(";@free", "ofwhich@isfree", "free\\(accordingtocuda\\):@"),
  limit = c("[;.]@allowed", "memoryfraction\\):@"),
  process = "thisprocesshas@memoryinuse"
)

read_size <- function(templates, text) {
  size <- "([0-9]+(?:[.][0-9]+)?(?:bytes|[kmgtpe]i?b))"
  for (template in templates) {
    found <- regmatches(text, regexec(sub("@", size, template, fixed = TRUE), text, perl = TRUE))[[1]]
    if (length(found) > 0) {
      # No allocator means powers of 1000: R writes "Gb" for GiB.
      return(parse_bytes(sub("([kmgtpe])b$", "\\1ib", found[[2]])))
    }
  }
  NA_real_
}

# list(device, python, sizes...) of the fullest message in `text`, or NULL if there is none.
read_message <- function(text) {
  text <- squash_text(text)
  starts <- lapply(names(message_openings), function(opening) setdiff(gregexpr(opening, text)[[1]], -1))
  devices <- rep(unname(message_openings), lengths(starts))
  starts <- unlist(starts)
  if (length(starts) == 0) {
    return(NULL)
  }
  tried <- utils::head(order(starts), 50)
  ends <- pmin(c(starts[tried][-1] - 1, Inf), starts[tried] + 1000)
  readings <- lapply(substring(text, starts[tried], ends), function(part) {
    vapply(message_fields, read_size, 0, text = part)
  })
  best <- which.max(vapply(readings, function(sizes) sum(!is.na(sizes)), 0))
  sizes <- as.list(readings[[best]])
  if (is.na(sizes$reserved)) {
    sizes$reserved <- sizes$allocated + sizes$cached
  }
  # cudaMallocAsync prints an enormous limit when there is none.
  if (isTRUE(sizes$limit >= sizes$total)) {
    sizes$limit <- NA_real_
  }
  c(
    sizes,
    list(
      device = devices[tried][[best]],
      python = grepl("runtimeerror:|outofmemoryerror:|traceback\\(mostrecentcalllast\\)", text)
    )
  )
}
