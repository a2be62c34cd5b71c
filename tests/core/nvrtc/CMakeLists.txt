foreach(name compile_kernels roofline)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE core)
endforeach()
