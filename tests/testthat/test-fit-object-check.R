field_paths <- function(x, path = character()) {
  inner <- if (rlang::is_named(x) && (is.data.frame(x) || !is.object(x)) && is.list(x)) {
    unlist(lapply(names(x), function(name) field_paths(x[[name]], c(path, name))), recursive = FALSE)
  }
  c(if (length(path) > 0) list(path), inner)
}

# Goes below `[[<-.data.frame`, which would repair some of the damage.
replace_field <- function(x, path, value) {
  plain <- unclass(x)
  plain[[path[[1]]]] <- if (length(path) == 1) value else replace_field(plain[[path[[1]]]], path[-1], value)
  structure(plain, class = oldClass(x))
}

# Formatting a thousand messages would take most of the time.
local_quick_errors <- function(frame = parent.frame()) {
  quick <- function(...) stop(errorCondition("refused", class = "torchmem_error_input"))
  testthat::local_mocked_bindings(abort_input = quick, .env = frame)
}

test_that("the damage that crashed R, or changed the loss, is named", {
  fit <- readRDS(test_path("fixtures", "saved-1.rds"))$fit
  expect_input_error(print(replace_field(fit, c("data", "steps"), 0)), "damaged: `\\$data\\$steps`")
  expect_input_error(
    print(replace_field(fit, c("data", "y_scaling", "scale"), NULL)),
    "damaged: `\\$data\\$y_scaling`"
  )
  expect_input_error(print(replace_field(fit, "loss", "MSE")), "damaged: `\\$loss`")
  expect_input_error(print(replace_field(fit, "data", 1)), "damaged")
  expect_output(print(replace_field(fit, "note", "a field of the user's own")), "3 epochs")
})

test_that("a field of the wrong kind is always refused", {
  local_quick_errors()
  for (name in c("saved-1.rds", "fit-2.rds", "fit-3.rds")) {
    fit <- readRDS(test_path("fixtures", name))$fit
    accepted <- Filter(x = field_paths(unclass(fit)), function(path) {
      !all(vapply(list(sum, list(list("?")), NA_complex_), FUN.VALUE = TRUE, function(value) {
        inherits(
          tryCatch(check_fit(replace_field(fit, path, value)), error = identity),
          "torchmem_error_input"
        )
      }))
    })
    expect_equal(accepted, list())
  }
})

test_that("with any field changed, a fit is refused with a classed error, or works", {
  skip_without_native()
  saved <- readRDS(test_path("fixtures", "fit-2.rds"))
  damages <- list(
    function(x) NULL,
    function(x) if (is.atomic(x) && length(x) > 0) replace(x, 1, NA) else NA,
    function(x) if (is.numeric(x)) x * 0 else "",
    function(x) {
      if (is.numeric(x)) {
        -x - 1
      } else if (is.logical(x)) {
        !x
      } else {
        "other"
      }
    },
    function(x) if (is.numeric(x)) x + 1 else 1,
    function(x) if (is.numeric(x)) x + Inf else TRUE,
    function(x) c(x, x),
    function(x) utils::head(x, -1)
  )
  local_quick_errors()
  withr::local_seed(1)
  unclassed <- list()
  for (path in field_paths(unclass(saved$fit))) {
    for (damage in sample(damages, 3)) {
      fit <- replace_field(saved$fit, path, damage(saved$fit[[path]]))
      tryCatch(
        {
          utils::capture.output(print(summary(fit)))
          predict(fit, saved$x, future = saved$future)
        },
        torchmem_error_input = identity,
        error = function(error) unclassed[[paste(path, collapse = "$")]] <<- conditionMessage(error)
      )
    }
  }
  expect_equal(unclassed, list())
})
