test_that("modules are found by the names that lead to them", {
  module <- function(label) structure(label, class = "nn_module")
  direct <- module("direct")
  unused <- module("unused")
  layers <- list(module("first"), module("second"))
  context <- rlang::env(model = module("in context"), other = unused)
  helper <- function(x, net = context$model) helper(net(layers[[1]](x)))
  make <- function(absent) function(piece) direct(helper(piece)) + absent + stats::sd(piece)
  loss_fn <- make()
  expect_setequal(
    unlist(modules_named_in(quote(loss_fn), environment())),
    c("direct", "first", "second", "in context")
  )
})
