test_that("an error in the finalizer does not stop the manager from hearing of later collections", {
  local_mem_manage()
  heard <- 0
  local_mocked_bindings(is_users_gc = function(frame) {
    heard <<- heard + 1
    if (heard == 1) stop("planted") else FALSE
  })
  utils::capture.output(invisible(gc()), type = "message")
  gc()
  expect_gte(heard, 2)
})

test_that("gc() is loaded before a finalizer can interrupt its loading", {
  skip_on_cran()
  expect_false(in_new_session({
    torchmem::mem_manage()
    rlang::env_binding_are_lazy(baseenv(), "gc")[[1]]
  }))
})
