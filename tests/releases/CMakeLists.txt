# Each folder holds programs that were written against a release, and files that the release stored.

if(NOT ATTNOPS_TORCHSCRIPT OR NOT attnops_has_distributed OR NOT ATTNOPS_BUILD_EXAMPLES
   OR NOT ATTNOPS_BUILD_BENCHMARKS)
  add_skipped_test(releases "needs TorchScript, ring attention, the examples and the benchmarks")
  return()
endif()

foreach(program IN ITEMS public_names stored_modules)
  attnops_add_client(attnops_${program} 0.1.0/${program}.cpp)
endforeach()
attnops_add_client(attnops_stored_modules_0_2 0.2.0/stored_modules.cpp)
add_python_tests(releases WITH_PACKAGE programs stored_files)
