messages <- utils::read.delim(test_path("fixtures", "oom-messages.tsv"), quote = "", encoding = "UTF-8")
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

test_that("it reads torchmem's own refusals", {
  on_cpu <- mem_explain(c(
    "torchmem: CPU out of memory. Tried to allocate 2.00 MiB (30.00 MiB already allocated; 31.00 MiB allowed).",
    "Run mem_diagnose() to see why."
  ))
  expect_equal(unname(unlist(on_cpu[c("requested", "allocated", "limit")])), c(2, 30, 31) * mib)
  on_gpu <- mem_explain(c(
    "torchmem: CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 3.00 GiB total capacity; 390.00 MiB",
    "already allocated; 2.50 GiB free; 400.00 MiB allowed; 398.00 MiB reserved in total by PyTorch)."
  ))
  expect_equal(unname(unlist(on_gpu[c(size_fields, "limit")])), c(20, 3072, 390, 398, 400) * mib)
  expect_equal(c(on_cpu$cause, on_gpu$cause, on_gpu$device), c("limit", "limit", "cuda"))
})

test_that("R's own error is understood in every language, caught or pasted", {
  for (language in basename(list.dirs(system.file(package = "translations"), recursive = FALSE))) {
    withr::with_language(language, {
      error <- simpleError(sprintf(gettext(r_messages[[1]], domain = "R"), 2.5))
      caught <- mem_explain(error)
      limited <- mem_explain(sprintf(gettext(r_messages[[7]], domain = "R"), 8, "Gb"))
    })
    expect_equal(list(as.double(caught$requested), caught$cause), list(2.5 * 2^30, "unknown"))
    expect_equal(list(as.double(limited$limit), limited$cause), list(2^33, "limit"))
    expect_equal(mem_explain(conditionMessage(error))$requested, caught$requested, label = language)
  }
  real <- withr::with_language("fr", tryCatch(numeric(2^47), error = mem_explain))
  expect_equal(list(as.double(real$requested), real$cause), list(2^50, "oversized_request"))
})

test_that("advice suits the platform", {
  advice <- function(name) paste(mem_explain(messages$message[messages$name == name])$advice, collapse = " ")
  expect_match(advice("neighbour"), "nvidia-smi")
  expect_match(advice("mps-others"), "Activity Monitor")
  expect_no_match(advice("mps-others"), "nvidia-smi")
  expect_match(advice("slurm"), "--mem")
  expect_match(advice("r-vector-limit"), "mem.maxVSize")
  expect_match(advice("nearly-empty"), "page file")
  for (name in c("hip", "mps-buffer", "nearly-empty", "r-vector-limit")) {
    expect_no_match(advice(name), "mem_manage")
  }
  huge <- mem_explain("DefaultCPUAllocator: not enough memory: you tried to allocate 322122547200 bytes.")
  expect_equal(huge$cause, "oversized_request")
  expect_no_match(huge$advice, "mem_manage")
})

test_that("advice for a full card starts with mem_manage(), unless the message is Python's", {
  explain <- function(name) mem_explain(messages$message[messages$name == name])
  expect_match(explain("r-windows")$advice[[1]], "^mem_manage")
  expect_no_match(explain("reserved-is-in-use")$advice, "mem_manage")
  expect_snapshot(explain("reserved-is-in-use"))
})

test_that("anything else is refused", {
  for (text in list(
    "",
    character(),
    NA_character_,
    "cannot allocate a vector of length -1",
    simpleError("{oops}")
  )) {
    expect_error(mem_explain(text), "not an out-of-memory message", class = "torchmem_error_not_oom")
  }
  expect_input_error(mem_explain(1), "condition or text")
  expect_input_error(mem_explain(strrep("x", 2^21)), "at most 1.00 MiB")
  expect_equal(mem_explain(strrep("CUDA out of memory. ", 50000))$cause, "unknown")
})

test_that("the end of a number is never taken for a size", {
  expect_equal(as.double(mem_explain("cannot allocate vector of size 1,234.5 Mb")$requested), NA_real_)
})

test_that("the terse ways to run out of memory are read", {
  messages <- c(
    cuda = "RuntimeError: CUDA driver error: out of memory",
    cuda = 'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "../c10/cuda/CUDACachingAllocator.cpp":995, please report',
    cpu = "Error: memory exhausted (limit reached?)",
    cpu = "Error: 'R_Calloc' could not allocate memory (1000000 of 8 bytes)",
    cpu = "Error: 'Realloc' could not re-allocate memory (80000 bytes)",
    cpu = "unable to mmap 4096 bytes from file </torch_1_2>: Cannot allocate memory (12)",
    cpu = "Epoch 3\nKilled\n$ ",
    cpu = "Epoch 3\r#> Killed: 9\r",
    cpu = "[1]+  Killed                  Rscript train.R",
    cpu = "job.sh: line 4: 2211 Killed                  Rscript train.R"
  )
  expect_equal(vapply(messages, function(text) mem_explain(text)$device, "", USE.NAMES = FALSE), names(messages))
  for (text in c("Killed the job by hand", "unable to mmap 4096 bytes from file <a>: Permission denied (13)")) {
    expect_error(mem_explain(text), class = "torchmem_error_not_oom")
  }
})
