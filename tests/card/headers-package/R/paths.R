include_path <- function(component) system.file(component, package = "cuda12.8")
lib_path <- function() include_path("lib")
