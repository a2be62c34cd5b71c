#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <catch2/catch.hpp>

#include "core/borrowed_team.h"
#include "core/fork.h"
#include "core/threads.h"

using namespace torchmem;

namespace {

// As in R, whose own OpenMP is there first.
struct Library {
  explicit Library(int flags) {
    REQUIRE(dlopen(PROGRAM_OPENMP, RTLD_NOW | RTLD_GLOBAL) != nullptr);
    void* const library = dlopen(OPENMP_LIBRARY, RTLD_NOW | flags);
    REQUIRE(library != nullptr);
    thread_count = reinterpret_cast<int (*)()>(dlsym(library, "thread_count"));
    in_parallel = reinterpret_cast<int (*)()>(dlsym(library, "in_parallel"));
  }

  bool lend() const { return borrow_team_of(reinterpret_cast<void*>(thread_count), thread_count); }

  // Whether each of two shares ran on the library's team.
  std::array<int, 2> shares() const {
    std::array<int, 2> inside{-1, -1};
    run_on_threads(2, [&](int share) { inside[share] = in_parallel(); });
    return inside;
  }

  int (*thread_count)();
  int (*in_parallel)();
};

void check_borrowing(int flags) {
  const Library library(flags);
  const int count = library.thread_count();
  REQUIRE(library.lend());
  CHECK(library.thread_count() == count);
  CHECK(library.shares() == std::array{1, 1});
}

}  // namespace

TEST_CASE("a library that is opened as R torch opens it lends its own team") {
  check_borrowing(RTLD_DEEPBIND);
}

TEST_CASE("a library that is opened plainly lends the program's team") { check_borrowing(0); }

TEST_CASE("a forked child leaves GNU's team alone, even if it is first lent there") {
  const Library library(RTLD_DEEPBIND);
  REQUIRE(library.lend());
  library.shares();
  CHECK_FALSE(is_forked_child());
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(is_forked_child() && library.lend() && library.shares() == std::array{0, 0} ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}
