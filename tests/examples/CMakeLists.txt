if(NOT ATTNOPS_BUILD_EXAMPLES)
  return()
endif()

add_executable(attnops_example_tests dictionary_test.cpp error_rates_test.cpp)
set_target_properties(attnops_example_tests PROPERTIES UNITY_BUILD ON)
target_link_libraries(attnops_example_tests PRIVATE
  pronounce_text attnops_warnings GTest::gtest_main)
add_test(NAME example_text COMMAND attnops_example_tests)
