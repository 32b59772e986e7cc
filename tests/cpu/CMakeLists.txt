# The schedule needs no LibTorch, so these tests run it on threads of their own.
add_executable(attnops_schedule_tests schedule_test.cpp weight_memory_test.cpp
  ${attnops_cpu_dir}/execute.cpp ${attnops_cpu_dir}/weight_memory.cpp ${attnops_schedule_sources})
target_include_directories(attnops_schedule_tests PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_schedule_tests PRIVATE attnops_warnings GTest::gtest_main)
target_compile_options(attnops_schedule_tests PRIVATE -O1)
add_test(NAME schedule COMMAND attnops_schedule_tests --gtest_brief=1)
