test_that("text becomes bytes", {
  expect_equal(
    parse_bytes(c("2 GiB", "1.5mib", " 3 kB ", "12", "1e3 B", ".5 GB", "2\u00a0GiB")),
    c(2^31, 1.5 * 2^20, 3000, 12, 1000, 5e8, 2^31)
  )
  expect_equal(
    parse_bytes(c("", "GiB", "2 G", "-1 MiB", "1,5 GiB", NA, "\xff", "2 GiB extra")),
    rep(NA_real_, 8)
  )
})

test_that("bytes print in binary units", {
  expect_equal(
    format(new_bytes(c(0, 1023, 1024, 1.5 * 2^20, 2^30 - 1, 123.4 * 2^30, -2048, Inf, NA))),
    c("0 B", "1023 B", "1.00 KiB", "1.50 MiB", "1.00 GiB", "123 GiB", "-2.00 KiB", "Inf", "NA")
  )
})

test_that("bytes compare with text, and stay bytes where that makes sense", {
  size <- new_bytes(c(1, 3) * 2^30)
  expect_equal(size < "2 GiB", c(TRUE, FALSE))
  expect_identical(size / "1 GiB", c(1, 3))
  expect_equal(format(c(max(size), size[1] * 2, size[[2]] - "1 GiB")), c("3.00 GiB", "2.00 GiB", "2.00 GiB"))
  expect_input_error(size < "much", "not \"much\"")
})

test_that("a bad size is refused, and its text stays text", {
  for (bad in list(0, -1, NA, c(1, 2), TRUE, list(1), "lots")) {
    expect_input_error(check_size(bad), "positive number of bytes")
  }
  expect_input_error(check_size("{stop('run')}"), "stop\\('run'\\)")
})

test_that("a limit may be a share of the device", {
  cpu <- find_device("cpu")
  total <- as.double(mem_stats("cpu")$total)
  shares <- c("80%", " 80 % ", "80\u202f%", "12.5%", "100%")
  expect_equal(
    unname(vapply(shares, check_memory_limit, 0, cpu)),
    floor(total * c(80, 80, 80, 12.5, 100) / 100)
  )
  expect_equal(check_memory_limit("2 GiB", cpu), 2^31)
  for (bad in list("0%", "101%", "-5%", "12,5%", "%", "80%%", "{stop()}%", 0.8)) {
    expect_input_error(check_memory_limit(bad, cpu), "as a share must be")
  }
  skip_without_native()
  expect_equal(as.double(with_mem_manage(mem_stats("cpu")$limit, "50%", "cpu")), floor(total / 2))
})
