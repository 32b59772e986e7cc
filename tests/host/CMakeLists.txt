# Programs that use the shared library as its users do.

# The peak memory of a process cannot be reset, so each of these suites runs in one of its own.
add_executable(attnops_host_tests activation_test.cpp memory_test.cpp threads_test.cpp)
target_link_libraries(attnops_host_tests PRIVATE
  attnops_test_support attnops::attnops GTest::gtest_main)
set_target_properties(attnops_host_tests PROPERTIES UNITY_BUILD ON)
foreach(suite IN ITEMS Activation Memory MeanWeightsMemory Threads)
  add_test(NAME host.${suite} COMMAND attnops_host_tests --gtest_filter=${suite}.*)
  set_tests_properties(host.${suite} PROPERTIES
    LABELS host
    RUN_SERIAL ON
    SKIP_REGULAR_EXPRESSION "PASSED  \\] 0 tests\\..*SKIPPED"
    ENVIRONMENT "${attnops_test_environment}")
endforeach()

# tests/python saves the files that these are run on.
foreach(program IN ITEMS run_python_weights train_saved_model)
  attnops_add_client(attnops_${program} ${program}.cpp)
endforeach()
