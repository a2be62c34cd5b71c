test_that("classed lists without tensors stay whole, and those with them keep their class", {
  tensor <- function(label) structure(label, class = "torch_tensor")
  batch <- function(x, y) {
    list(
      when = strptime("2020-03-04", "%Y-%m-%d", tz = "UTC"),
      version = numeric_version("1.2.3"),
      who = utils::person("A", "B"),
      table = data.frame(a = 1:2),
      nothing = NULL,
      pair = structure(list(x = x, list(NULL, y)), class = "pair", note = "kept")
    )
  }
  parts <- split_tensors(batch(tensor("a"), tensor("b")))
  expect_identical(parts$tensors, list(tensor("a"), tensor("b")))
  expect_identical(parts$rebuild(list(1, 2)), batch(1, 2))
  expect_false(may_hide_tensors(batch(tensor("a"), tensor("b"))))
  expect_true(may_hide_tensors(list(list(emptyenv()))))
})
