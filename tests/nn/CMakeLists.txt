add_executable(attnops_nn_tests
  encoder_decoder_test.cpp
  errors_test.cpp
  layers_test.cpp
  module_protocol_test.cpp
  multihead_attention_test.cpp
  reference.cpp)
# torch::nn's headers dominate the compile time, and LibTorch the run time.
set_target_properties(attnops_nn_tests PROPERTIES UNITY_BUILD ON)
target_compile_options(attnops_nn_tests PRIVATE -O0)
target_link_libraries(attnops_nn_tests PRIVATE attnops::attnops attnops_warnings GTest::gtest_main)
add_test(NAME modules COMMAND attnops_nn_tests)
