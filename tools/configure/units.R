# Joins the sources into a few translation units. Most of a source's compile time goes into the headers of
# LibTorch, Rcpp and the standard library, and a unit reads them once.

# The sources of each unit. A source belongs to the first pattern that it matches, and is compiled alone if it
# matches none. That holds for the optional features, and for what takes their place.
unit_patterns <- c(
  core = "^core/",
  bindings = "^r/|^exports[.]|^lantern/(library[.]|counters/)",
  lantern = "^lantern/(?!inspector[.])|/no_libtorch[.]",
  op = "^libtorch/convlstm/",
  memory = "^libtorch/memory/(?!cuda/|no_cuda[.])",
  libtorch_bindings = "^libtorch/r/|/no_lantern[.]"
)

# The name of a source's unit, or NA. A source that defines a macro is compiled alone, since the macro would
# change the headers of the others. CMakeLists.txt has the same rule.
unit_of <- function(source) {
  if (any(startsWith(readLines(file.path("src", source)), "#define"))) {
    return(NA_character_)
  }
  names(Filter(function(pattern) grepl(pattern, source, perl = TRUE), unit_patterns))[1]
}

# Writes the units of `sources`, and returns the files to compile. clang's analyzer looks into included
# sources only where the unit's name starts with "UnifiedSource".
unify <- function(sources) {
  units <- vapply(sources, unit_of, "")
  members <- split(sources, units)
  files <- sprintf("generated/UnifiedSource_%s.cpp", names(members))
  for (i in seq_along(files)) {
    includes <- sprintf('#include "%s"  // NOLINT(bugprone-suspicious-include)', members[[i]])
    write_if_changed(c("// Written by configure.", includes), file.path("src", files[[i]]))
  }
  c(files, sources[is.na(units)])
}
