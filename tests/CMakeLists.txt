# Each folder makes one program, and CTest runs each of its cases in a process of its own.

# Version 2 is a header, so the cross-compilers can use it too.
find_package(Catch2 2.13 REQUIRED)
include(Catch)
add_library(test_main STATIC main.cpp)
target_compile_options(test_main PRIVATE -O0 -fno-sanitize=all)
target_link_libraries(test_main PUBLIC Catch2::Catch2)

# add_tests(NAME [SOURCES ...] LIBRARIES ... [PROPERTIES ...]): the program NAME_tests, from this folder's
# test_*.cpp unless there are SOURCES. Its cases have the label NAME.
function(add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;PROPERTIES")
  if(NOT arg_SOURCES)
    file(GLOB arg_SOURCES CONFIGURE_DEPENDS test_*.cpp)
  endif()
  add_executable(${name}_tests ${arg_SOURCES})
  target_compile_options(${name}_tests PRIVATE -O0) # the time goes into compiling, not running
  target_link_libraries(${name}_tests PRIVATE test_main ${arg_LIBRARIES})
  if(CMAKE_TEST_LAUNCHER) # Catch2 2 knows only the older name
    set_property(TARGET ${name}_tests PROPERTY CROSSCOMPILING_EMULATOR ${CMAKE_TEST_LAUNCHER})
  endif()
  catch_discover_tests(${name}_tests TEST_PREFIX "${name}/"
    PROPERTIES LABELS ${name} TIMEOUT 600 ${arg_PROPERTIES})
endfunction()

add_subdirectory(core)
if(LIBTORCH_HOME)
  add_subdirectory(cpp)
endif()

if(NOT CMAKE_CROSSCOMPILING AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # The emulator's fibers are written for one processor, and ThreadSanitizer cannot follow them.
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT TORCHMEM_SANITIZE MATCHES "thread")
    add_subdirectory(card/driver)
    add_subdirectory(core/emulated)
  endif()
  # The sanitizers refuse RTLD_DEEPBIND.
  if(NOT TORCHMEM_SANITIZE)
    add_subdirectory(runtimes)
  endif()
endif()

if(TORCHMEM_CARD)
  add_subdirectory(card)
  add_subdirectory(core/nvrtc)
  add_subdirectory(cuda)
endif()
