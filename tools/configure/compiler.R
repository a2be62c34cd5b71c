# Test programs, built with R's own compiler and flags.

r_command <- function(args, ...) {
  system2(file.path(R.home("bin"), "R"), c("CMD", args), ...)
}

# Words for a Makefile, from which a shell will read them.
make_text <- function(words) {
  plain <- grepl("^[-+=,.:/_[:alnum:]]*$", words)
  words[!plain] <- shQuote(words[!plain], type = "sh")
  gsub("([$])", "$$", gsub("#", "\\#", paste(words, collapse = " "), fixed = TRUE))
}

in_scratch_folder <- function(code) {
  folder <- tempfile("probe")
  dir.create(folder)
  old <- setwd(folder)
  on.exit({
    setwd(old)
    unlink(folder, recursive = TRUE)
  })
  code
}

# Leaves an unchanged file alone, so that make rebuilds nothing. Lines end in LF on Windows too.
write_if_changed <- function(lines, path) {
  if (!file.exists(path) || !identical(readLines(path), lines)) {
    dir.create(dirname(path), showWarnings = FALSE)
    writeBin(charToRaw(paste0(lines, "\n", collapse = "")), path)
  }
}

# Whether a new R process can load the library at `path` with every symbol bound. As in a user's session,
# R torch's runtime comes first, for it may be all that knows where CUDA's libraries are.
can_load <- function(path, after_torch, output = FALSE) {
  script <- tempfile(fileext = ".R")
  on.exit(unlink(script))
  writeLines(
    c(
      'invisible(loadNamespace("Rcpp"))',
      if (after_torch) 'invisible(loadNamespace("torch"))',
      sprintf("dyn.load(%s, now = TRUE)", deparse(normalizePath(path)))
    ),
    script
  )
  system2(file.path(R.home("bin"), "Rscript"), shQuote(script), stdout = output, stderr = output) == 0
}

# Whether `source` compiles into a library that loads.
works <- function(source, flags = NULL, libs = NULL, after_torch = FALSE) {
  in_scratch_folder({
    writeLines(source, "probe.cpp")
    writeLines(
      c("CXX_STD = CXX17", paste("PKG_CPPFLAGS =", make_text(flags)), paste("PKG_LIBS =", make_text(libs))),
      "Makevars"
    )
    r_command(c("SHLIB", "probe.cpp"), stdout = FALSE, stderr = FALSE) == 0 &&
      can_load(paste0("probe", .Platform$dynlib.ext), after_torch)
  })
}

# What every build needs on a platform, which is named as in R.version$platform.
platform_flags <- function(platform) {
  list(
    # MinGW's GCC spills AVX registers with aligned moves, to a stack that it cannot align.
    cxxflags = if (grepl("^x86_64.*mingw", platform)) "-Wa,-muse-unaligned-vector-move",
    libs = c("-pthread", if (grepl("linux", platform)) "-ldl")
  )
}

# Why R's toolchain cannot build the package, or NULL.
toolchain_obstacle <- function(platform) {
  cxx17 <- c(
    "#include <filesystem>",
    "#include <thread>",
    'bool probe() { std::thread([] {}).join(); return std::filesystem::exists("."); }'
  )
  avx512 <- c(
    "#ifdef __x86_64__",
    "#include <immintrin.h>",
    '__attribute__((target("avx512f,avx512dq,avx2,fma")))',
    "void flip(__m512* x) { x[0] = _mm512_xor_ps(x[0], x[1]); }",
    "#endif"
  )
  flags <- platform_flags(platform)
  if (works(c(cxx17, avx512), flags$cxxflags, flags$libs)) {
    return(NULL)
  }
  if (!works(cxx17, libs = flags$libs)) {
    "R has no working C++17 compiler. Install GCC 9 or later, Apple's command-line tools, or Rtools."
  } else if (!is.null(flags$cxxflags)) {
    "R's assembler is too old for the AVX kernels. They need binutils 2.38, which comes with R 4.3's Rtools."
  } else {
    "R's compiler or assembler does not know AVX-512. Install a later GCC and binutils."
  }
}

# The flags that link to the LibTorch in `home`, or NULL if none do.
libtorch_flags <- function(home, after_torch) {
  include <- c(rbind("-isystem", file.path(home, "include", c("", "torch/csrc/api/include"))))
  folder <- file.path(home, "lib")
  libs <- c(paste0("-L", folder), paste0("-Wl,-rpath,", folder), "-ltorch_cpu", "-lc10")
  probe <- c("#include <ATen/core/Tensor.h>", "int probe() { return c10::Device(\"cpu\").index(); }")
  # Later releases are written in C++20, and 2.6 comes in both of libstdc++'s string ABIs.
  for (dialect in list(list(), list(standard = "-std=gnu++20"), list(abi = "-D_GLIBCXX_USE_CXX11_ABI=0"))) {
    if (works(probe, c(include, unlist(dialect)), libs, after_torch)) {
      return(list(cppflags = c(dialect$standard, include), abi = dialect$abi, libs = libs))
    }
  }
  NULL
}
