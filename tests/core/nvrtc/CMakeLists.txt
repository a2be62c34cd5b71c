# They are built only on request, by tools/dev/cuda.sh.
foreach(name compile_kernels roofline)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(${name} PRIVATE core)
endforeach()
