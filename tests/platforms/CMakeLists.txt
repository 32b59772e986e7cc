# Each of these builds the library again, with another compiler or for another machine.
if(ATTNOPS_FULL_TESTS)
  add_python_tests(platforms WITH_PACKAGE arm clang macos)
else()
  add_skipped_test(platforms "needs --full")
endif()
