messages <- utils::read.delim(test_path("fixtures", "oom-messages.tsv"), quote = "")
size_fields <- c("requested", "total", "allocated", "reserved")
reading <- function(text) mem_explain(text)[c("device", size_fields, "cause")]

test_that("every known wording gives its fields and its cause", {
  for (i in seq_len(nrow(messages))) {
    explained <- mem_explain(messages$message[[i]])
    expect_equal(
      unname(vapply(explained[size_fields], as.double, 0)),
      as.double(messages[i, paste0(size_fields, "_mib")]) * mib,
      label = messages$name[[i]]
    )
    expect_equal(c(explained$device, explained$cause), c(messages$device[[i]], messages$cause[[i]]))
  }
})

test_that("pasted text gives the same answer", {
  for (text in messages$message) {
    cut <- substring(text, seq(1, nchar(text), 17), seq(17, nchar(text) + 16, 17))
    pasted <- list(
      strwrap(text, 30),
      paste(cut, collapse = "\r\n"),
      paste("> ", strwrap(text, 25)),
      paste("#> !", cut),
      paste0("\"", text, "\""),
      paste0("\033[31m", gsub(" ", "\u00a0", text), "\033[0m"),
      paste0("\xff\xfe", text),
      utils::capture.output(print(strwrap(text, 20))),
      paste("[rank0]:", strwrap(text, 40)),
      c(
        "CUDA out of memory, help!"[grepl("CUDA out", text)],
        "Traceback:",
        "1. f(2 GiB)",
        text,
        "frame #0: c10::Error"
      ),
      simpleError(text)
    )
    for (variant in pasted) {
      expect_equal(reading(variant), reading(text))
    }
  }
})

test_that("it reads cudaMallocAsync, torchmem's limit and R itself", {
  async <- c(
    "Allocation on device 0 would exceed allowed memory. (out of memory)",
    "Currently allocated     : 7.25 GiB",
    "Requested               : 512.00 MiB",
    "Device limit            : 8.00 GiB",
    "Free (according to CUDA): 0 bytes",
    "PyTorch limit (set by user-supplied memory fraction)",
    "                        : 17179869184.00 GiB"
  )
  expect_equal(
    vapply(reading(async), format, ""),
    c(
      device = "cuda",
      requested = "512 MiB",
      total = "8.00 GiB",
      allocated = "7.25 GiB",
      reserved = "NA",
      cause = "full"
    )
  )
  ours <- c(
    "torchmem: CPU out of memory. Tried to allocate 2048 bytes",
    "(1024 bytes already allocated; 3000 bytes allowed)."
  )
  expect_equal(reading(ours)[c("allocated", "cause")], list(allocated = new_bytes(1024), cause = "limit"))
  expect_true(mem_explain("Error: cannot allocate vector of size 1.5 Gb")$requested == "1.5 GiB")
})

test_that("advice for a full card starts with mem_manage(), unless the message is Python's", {
  explain <- function(name) mem_explain(messages$message[messages$name == name])
  expect_match(explain("r-windows")$advice[[1]], "^mem_manage")
  expect_no_match(explain("reserved-is-in-use")$advice, "mem_manage")
  expect_snapshot(explain("reserved-is-in-use"))
})

test_that("anything else is refused", {
  for (text in list("", character(), NA_character_, "object 'memory' not found", simpleError("{oops}"))) {
    expect_error(mem_explain(text), "not an out-of-memory message", class = "torchmem_error_not_oom")
  }
  expect_input_error(mem_explain(1), "condition or text")
  expect_input_error(mem_explain(strrep("x", 2^21)), "at most 1.00 MiB")
  expect_equal(mem_explain(strrep("CUDA out of memory. ", 50000))$cause, "unknown")
})
