test_that("counts are exact", {
  skip_unless_full()
  before <- live_bytes()
  mem_reset_peak("cpu")
  kept <- torch::torch_empty(1001)
  new_mib(3)
  expect_equal(live_bytes(), before + 4004)
  expect_equal(as.double(mem_reset_peak("cpu")), before + 4004 + 3 * mib)
  expect_equal(mem_stats("cpu")$peak, mem_stats("cpu")$allocated)
  expect_equal(kept$numel(), 1001)
})

test_that("mem_release() collects and returns the cache", {
  skip_unless_full()
  for (device in test_devices) {
    local_mem_manage()
    mem_release(device)
    new_mib(40, device = device)
    expect_gte(as.double(mem_release(device)), 40 * mib)
  }
  expect_equal(as.double(mem_stats("cpu")$cached), 0)
})

test_that("stats print, and a device must be one that exists", {
  expect_output(print(mem_stats("cpu")), "Memory on cpu \\(not managed.*allocated.*resident")
  expect_equal(mem_stats("cpu")$sampled, !the$build$cpu_allocator)
  expect_input_error(mem_stats("{gpu}"), "not \"\\{gpu\\}\"")
  expect_input_error(mem_stats(NA), "not NA")
  expect_input_error(mem_stats("cuda:99"), "cuda:99")
})
