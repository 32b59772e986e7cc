# How the shared library uses a machine: its threads, memory, instruction set and CUDA streams.

add_executable(attnops_runtime_tests memory_test.cpp threads_test.cpp)
target_link_libraries(attnops_runtime_tests PRIVATE
  attnops_test_support attnops::attnops GTest::gtest_main)
set_target_properties(attnops_runtime_tests PROPERTIES UNITY_BUILD ON)
# The peak memory of a process cannot be reset, so each of these suites runs in one of its own.
foreach(suite IN ITEMS Memory MeanWeightsMemory Threads)
  add_test(NAME runtime.${suite} COMMAND attnops_runtime_tests --gtest_filter=${suite}.*)
  set_tests_properties(runtime.${suite} PROPERTIES
    LABELS runtime
    RUN_SERIAL ON
    SKIP_REGULAR_EXPRESSION "PASSED  \\] 0 tests\\..*SKIPPED"
    ENVIRONMENT "${attnops_test_environment}")
endforeach()

add_python_tests(runtime cpu cuda WITH_PACKAGE devices)

if(Python_EXECUTABLE AND ATTNOPS_PACKAGE_TESTS)
  add_test(NAME runtime.gpu_bench_rehearsal
    COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/benchmarks/python/gpu_bench.py
            $<TARGET_FILE:attnops> --rehearse --targets)
  set_tests_properties(runtime.gpu_bench_rehearsal PROPERTIES
    LABELS runtime ENVIRONMENT "${python_environment}")
endif()
