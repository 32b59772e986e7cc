# Existing models on attnops: the switch, and attnops.convert.

attnops_add_client(attnops_switch_tests cpp_test.cpp)
target_link_libraries(attnops_switch_tests PRIVATE GTest::gtest_main)
add_test(NAME switch.cpp COMMAND attnops_switch_tests)
set_tests_properties(switch.cpp PROPERTIES LABELS switch ENVIRONMENT "${attnops_test_environment}")

add_python_tests(switch WITH_PACKAGE convert python)
