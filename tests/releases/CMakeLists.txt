# Each folder holds files that a release stored. They are never edited, and must always open.

if(NOT ATTNOPS_TORCHSCRIPT OR NOT attnops_has_distributed OR NOT ATTNOPS_BUILD_EXAMPLES)
  add_skipped_test(releases "needs TorchScript, ring attention and the examples")
  return()
endif()

attnops_add_client(attnops_stored_modules_tests stored_modules_test.cpp)
target_link_libraries(attnops_stored_modules_tests PRIVATE GTest::gtest_main)
add_test(NAME releases.stored_modules COMMAND attnops_stored_modules_tests
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(releases.stored_modules PROPERTIES
  LABELS releases ENVIRONMENT "${attnops_test_environment}")

add_python_tests(releases WITH_PACKAGE stored_files)
