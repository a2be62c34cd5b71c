# What a tensor is after saveRDS(): enough for a search, which needs no runtime.
lost_tensor <- function() {
  structure(unserialize(serialize(native_watch("cpu"), NULL)), class = "torch_tensor")
}

# The number of tensors behind each variable of `env`.
count_tensors <- function(env, seconds = 60) {
  found <- find_holders(env, environment(), seconds)
  counts <- vapply(found$holders, function(holder) length(holder$tensors), 0)
  names(counts) <- vapply(found$holders, `[[`, "", "name")
  counts[order(names(counts))]
}

test_that("tensors are found in lists, environments, attributes and closures, once each", {
  one <- lost_tensor()
  enclosing <- function(kept) {
    force(kept)
    local(function() NULL)
  }
  env <- rlang::env(
    attribute = structure(1:3, cache = one),
    closure = enclosing(one),
    cycle = rlang::env(emptyenv(), a = one),
    long = c(as.list(1:1000), list(one, one, lost_tensor())),
    none = list(mean, globalenv(), asNamespace("stats"), quote(x), iris)
  )
  env$cycle$self <- list(env$cycle)
  expect_equal(count_tensors(env), c(attribute = 1, closure = 1, cycle = 1, long = 2))
  expect_output(print(mem_holders(env = env)), "No variable")
})

test_that("deep nesting, and lists that double at each level, are searched to the end", {
  deep <- doubled <- list(lost_tensor())
  for (i in 1:20000) {
    deep <- list(deep)
  }
  for (i in 1:60) {
    doubled <- list(doubled, doubled)
  }
  expect_equal(count_tensors(environment())[c("deep", "doubled")], c(deep = 1, doubled = 1))
})

test_that("no promise, active binding or method is run", {
  ran <- character()
  trap <- function(what) function(...) ran <<- c(ran, what)
  generics <- c("[[", "[", "$", "length", "names", "as.list", "format", "c", "as.environment", "unique")
  rlang::local_bindings(
    !!!stats::setNames(lapply(generics, trap), paste0(generics, ".trap")),
    .env = globalenv()
  )
  inner <- rlang::env(emptyenv(), tensor = lost_tensor())
  frame <- (function(absent, unused, ...) environment())(unused = trap("argument")(), b = trap("dots")())
  for (env in c(inner, frame)) {
    delayedAssign("lazy", trap("promise")(), assign.env = env)
    makeActiveBinding("active", trap("active"), env)
  }
  frame$list <- structure(list(lost_tensor(), frame), class = "trap")
  frame$env <- structure(inner, class = "trap")
  expect_equal(count_tensors(frame), c(env = 1, list = 1))
  expect_equal(count_tensors(inner), c(tensor = 1))
  expect_s3_class(mem_holders(), "torchmem_holders")
  expect_equal(ran, character())
})

test_that("a search takes a huge list in turns", {
  search <- new_search(c(as.list(1:(3 * turn_size)), list(lost_tensor())), is_package_env)
  expect_equal(replicate(4, search$take_turn()), c(TRUE, TRUE, TRUE, FALSE))
  expect_length(search$found()$tensors, 1)
  expect_false(find_holders(rlang::env(x = list(1)), environment(), -1)$is_finished)
})

test_that("the variables of calling functions are found, under their names", {
  outer_loop <- function() {
    kept_outside <- lost_tensor()
    (function() find_holders(NULL, environment(), 60))()
  }
  holders <- Filter(function(holder) holder$name == "kept_outside", outer_loop()$holders)
  expect_equal(holders[[1]]$where, "outer_loop()")
})
