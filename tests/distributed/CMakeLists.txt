# Ranks on the loopback address, over Gloo.

if(NOT attnops_has_distributed OR NOT TARGET examples_distributed)
  add_skipped_test(distributed "needs a LibTorch with distributed support, and the examples")
  return()
endif()

add_executable(attnops_ring_from_cpp ring_from_cpp.cpp)
target_link_libraries(attnops_ring_from_cpp PRIVATE examples_distributed)
attnops_compile_as_client(attnops_ring_from_cpp)

add_python_tests(distributed WITH_PACKAGE data_parallel dtensor ring)
