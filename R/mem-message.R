# Reads the figures out of an out-of-memory message.
#
# Pasted text is wrapped at any column and quoted in many ways, so it is matched in lower case, with
# all white space and quoting taken out.

longest_message <- 2^20

# R translates its messages. These are the stems of "allocate" and "vector" in its translations, so
# that a message pasted from another machine is read too.
foreign_stems <- c(
  alloc = "\u0440\u0430\u0437\u043c\u0435\u0441\u0442\u0438\u0442\u044c|\u5272\u308a\u5f53\u3066|\ud560\ub2f9",
  alloc = "\u5206\u914d|\u914d\u7f6e|ayr\u0131lam",
  vector = "\u0432\u0435\u043a\u0442\u043e\u0440|\u30d9\u30af\u30c8\u30eb|\ubca1\ud130|\u5411\u91cf|\u77e2\u91cf"
)
r_allocate <- "(?:allo[czu]|alocar|ubicar|paskirti|reservera|przydzieli)"
r_vector <- "(?:ve[ck]t|vettore|vetor|wektor)"
r_size <- "[0-9]+(?:[.,][0-9])?[kmgt][bo]"

r_messages <- c(
  "cannot allocate vector of size %0.1f Gb",
  "cannot allocate vector of size %0.1f Mb",
  "cannot allocate vector of size %0.f Kb",
  "cannot allocate vector of size %0.1f %s",
  "cannot allocate memory block of size %0.1f Gb",
  "cannot allocate memory block of size %0.f Tb",
  "vector memory limit of %0.1f %s reached, see mem.maxVSize()",
  "vector memory exhausted (limit reached?)",
  "vector memory exhausted",
  "cons memory exhausted"
)

# Puts R's own messages back into English, from whatever language this session speaks.
untranslate <- function(text) {
  translations <- enc2utf8(gettext(r_messages, domain = "R"))
  for (i in which(translations != r_messages)) {
    pattern <- gsub("%[0-9$.]*[fs]", "\\\\E([0-9.,]+|[KMGT]b)\\\\Q", paste0("\\Q", translations[[i]], "\\E"))
    english <- sub("%s", "\\\\2", sub("%[0-9.]*f", "\\\\1", r_messages[[i]]))
    text <- gsub(pattern, english, text, perl = TRUE, useBytes = TRUE)
  }
  for (i in seq_along(foreign_stems)) {
    text <- gsub(foreign_stems[[i]], names(foreign_stems)[[i]], text, perl = TRUE, useBytes = TRUE)
  }
  text
}

# Without quoting and white space, but for the ends of lines.
squash_lines <- function(text) {
  text <- iconv(untranslate(enc2utf8(text)), "UTF-8", "ASCII", sub = " ")
  text <- gsub("\033\\[[0-9;]*[A-Za-z]", "", text)
  text <- gsub("\\\\[nrt]", "\n", text)
  text <- gsub("&(quot|gt|nbsp|#39);|<br ?/?>", " ", text)
  # The line prefixes of print(), and of logs with time stamps or ranks.
  text <- gsub("(?m)^[ \t>#]*(\\[[^]\n]{1,40}\\]:? )+", "", text, perl = TRUE)
  gsub("(?!\n)[][[:space:][:cntrl:]>#!|*`'\"\\\\]", "", chartr("\r", "\n", text), perl = TRUE)
}

# How a kind of message begins, its platform (see `platforms`), and what its wording alone says of the cause.
message_kind <- function(opening, platform, says = NA) data.frame(opening, platform, says)

# All that some shells say. It is too common a word to count unless it has a line to itself, or a job's number.
bare_kill <- message_kind("(?m)^(Killed(:9)?$|[0-9]+[-+]Killed)", "cpu", "killed")

message_kinds <- local({
  kind <- message_kind
  in_order <- function(...) paste(..., sep = ".{0,24}?")
  rbind(
    kind("cudaoutofmemory|cuda(runtime|driver)?error(\\([0-9]+\\))?:outofmemory", "cuda"),
    kind("wouldexceedallowedmemory|cudaerrormemoryallocation", "cuda"),
    # On a partitioned card, LibTorch fails while it gathers the figures for its own message.
    kind("nvml_success==rinternalassertfailed.{0,200}?cudacachingallocator", "cuda"),
    kind("cu(blas|dnn|fft)_(status_)?alloc_failed", "cuda"),
    kind("unabletofindavalidcudnnalgorithm|(find|get)wasunabletofindanengine", "cuda", "workspace"),
    kind("hipoutofmemory|hiperror:outofmemory|hiperroroutofmemory", "rocm"),
    kind("mps(backend)?outofmemory", "mps"),
    kind("invalidbuffersize:[0-9]", "mps", "oversized_request"),
    kind("torchmem:cpuoutofmemory|defaultcpuallocator:(cantallocate|notenough)memory", "cpu"),
    kind("std::bad_alloc|std::bad_array_new_length|unabletommap.{0,300}?\\(12\\)", "cpu"),
    kind("oom[-_]killevent|oomkilled|exceededjobmemorylimit|cgroupoutofmemory", "job", "limit"),
    kind("outofmemory:kill(ed)?process", "cpu"),
    kind("line[0-9]+:[0-9]+killed|zsh:killed", "cpu", "killed"),
    kind("vectormemory(limitof|exhausted)", "r", "limit"),
    kind("cannotallocatememoryblockofsize|(?<!vector)memoryexhausted|(ca|rea)lloccouldnot(re-)?allocatememory", "r"),
    kind(in_order(r_allocate, r_vector, r_size), "r"),
    kind(in_order(r_allocate, r_size, r_vector), "r"),
    kind(in_order(r_vector, r_size, r_allocate), "r"),
    kind(in_order(paste0("(?<![0-9])", r_size), r_vector, r_allocate), "r")
  )
})

# @ stands for the size.
message_fields <- list(
  requested = c("triedtoallocate(?:morethan)?@", "requested:@", "invalidbuffersize:@"),
  total = c("gpu[0-9]+;@totalcapacity", "totalcapaci?tyof@", "devicelimit:@", "maxallowed:@"),
  allocated = c(
    "[;(]@alreadyallocated",
    "memory@isallocatedbypytorch",
    "currentlyallocated:@",
    "mpsallocated:@"
  ),
  reserved = ";@reservedintotal",
  cached = c(";@cached", "@isreservedbypytorchbutunallocated"),
  free = c(";@free", "ofwhich@isfree", "free\\(accordingtocuda\\):@"),
  limit = c("[;.]@allowed", "memoryfraction\\):@"),
  process = "thisprocesshas@memoryinuse",
  others = "otherallocations:@",
  spill_cap = "spillfilehasreacheditscapof@"
)

# How torchmem's own refusal goes on, for each of `spill_stops`.
spill_stop_wordings <- c(
  cap = "spillingstopped,asthespillfilehasreached",
  disk = "spillingstopped,asthespillfilein",
  main_memory = "spillingstopped,asmainmemoryisfull",
  mappings = "spillingstopped,asthesystem"
)

read_size <- function(templates, text) {
  size <- "([0-9]+(?:[.,][0-9]{1,2})?(?:bytes|[kmgtpe](?:i?b|o)))"
  for (template in sub("@", paste0("(?<![0-9])(?<![0-9][.,])", size), templates, fixed = TRUE)) {
    found <- regmatches(text, regexec(template, text, perl = TRUE))[[1]]
    if (length(found) > 0) {
      # No allocator means powers of 1000: R writes "Gb" for GiB, and "Go" in French.
      return(parse_bytes(sub("([kmgtpe])[bo]$", "\\1ib", chartr(",", ".", found[[2]]))))
    }
  }
  NA_real_
}

read_sizes <- function(text, kind) {
  sizes <- lapply(message_fields, read_size, text = text)
  if (kind$platform == "r") {
    sizes[if (is.na(kind$says)) "requested" else c("total", "limit")] <- read_size("^.{0,40}?@", text)
  }
  sizes
}

# The fullest message in `text` as a failure (see new_failure()), or NULL if there is none.
read_message <- function(text) {
  lines <- squash_lines(text)
  text <- tolower(gsub("\n", "", lines, fixed = TRUE))
  failure <- fullest_message(text)
  if (is.null(failure) && grepl(bare_kill$opening, lines, perl = TRUE)) {
    failure <- message_failure("", bare_kill)
  }
  if (!is.null(failure)) {
    failure$has_broadcast <- grepl("broadcasts\\([0-9,]+\\)and\\(", text)
    failure$python <- grepl("runtimeerror:|outofmemoryerror:|traceback\\(mostrecentcalllast\\)", text)
  }
  failure
}

fullest_message <- function(text) {
  starts <- lapply(message_kinds$opening, function(opening) {
    setdiff(gregexpr(opening, text, perl = TRUE)[[1]], -1)
  })
  kinds <- rep(seq_along(starts), lengths(starts))
  starts <- unlist(starts)
  if (length(starts) == 0) {
    return(NULL)
  }
  tried <- utils::head(order(starts), 50)
  ends <- pmin(c(starts[tried][-1] - 1, Inf), starts[tried] + 1000)
  kinds <- lapply(kinds[tried], function(row) message_kinds[row, ])
  messages <- substring(text, starts[tried], ends)
  best <- which.max(mapply(function(text, kind) sum(!is.na(read_sizes(text, kind))), messages, kinds))
  message_failure(messages[[best]], kinds[[best]])
}

message_failure <- function(text, kind) {
  sizes <- read_sizes(text, kind)
  reserved <- if (is.na(sizes$reserved)) sizes$allocated + sizes$cached else sizes$reserved
  own <- if (is.na(sizes$process)) reserved else sizes$process
  new_failure(
    kind$platform,
    requested = sizes$requested,
    total = sizes$total,
    allocated = sizes$allocated,
    reserved = reserved,
    free = sizes$free,
    # cudaMallocAsync prints an enormous limit when there is none.
    limit = if (is.na(kind$says) && isTRUE(sizes$limit >= sizes$total)) NA_real_ else sizes$limit,
    others = if (is.na(sizes$others)) sizes$total - sizes$free - own else sizes$others,
    others_has_context = is.na(sizes$process),
    says = kind$says,
    spill_stop = names(which(vapply(spill_stop_wordings, grepl, TRUE, text, fixed = TRUE)))[1],
    spill_cap = sizes$spill_cap
  )
}

is_out_of_memory <- function(condition) {
  !is.null(read_message(paste(conditionMessage(condition), collapse = "\n")))
}

# The value of `code`, or the error if memory ran out.
or_out_of_memory <- function(code) {
  rlang::try_fetch(code, error = function(error) if (is_out_of_memory(error)) error else rlang::zap())
}
