attnops_add_client(attnops_nn_tests
  adamw_test.cpp
  assigned_members_test.cpp
  cache_test.cpp
  continued_search_test.cpp
  decoding_test.cpp
  device_test.cpp
  errors_test.cpp
  graph_attention_test.cpp
  inference_loading_test.cpp
  language_model_test.cpp
  layers_test.cpp
  lora_test.cpp
  loss_test.cpp
  models_test.cpp
  module_protocol_test.cpp
  multihead_attention_test.cpp
  neighborhood_attention_test.cpp
  ordinary_modules_test.cpp
  packed_weights_test.cpp
  public_parts_test.cpp
  recompute_test.cpp
  reference_attention.cpp
  reference_models.cpp
  search_test.cpp
  shared_table_test.cpp)
if(ATTNOPS_TORCHSCRIPT)
  target_sources(attnops_nn_tests PRIVATE
    archive_search_test.cpp torchscript_test.cpp tracing_test.cpp)
else()
  add_skipped_test(modules.torchscript "needs ATTNOPS_TORCHSCRIPT")
endif()
set_target_properties(attnops_nn_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(attnops_nn_tests PRIVATE attnops_torch_devices GTest::gtest_main)

add_test(NAME modules COMMAND attnops_nn_tests --gtest_filter=-Cuda/*)
foreach(capability default avx2)
  add_test(NAME modules.packed_${capability} COMMAND attnops_nn_tests --gtest_filter=PackedWeights*)
  set_tests_properties(modules.packed_${capability} PROPERTIES
    ENVIRONMENT "${attnops_test_environment};ATEN_CPU_CAPABILITY=${capability}")
endforeach()
add_test(NAME gpu.modules COMMAND attnops_nn_tests --gtest_filter=Cuda/*)
set_tests_properties(modules gpu.modules PROPERTIES ENVIRONMENT "${attnops_test_environment}")
set_tests_properties(gpu.modules PROPERTIES LABELS gpu SKIP_REGULAR_EXPRESSION "there is no GPU")

# test_weights.py saves the files that this is run on.
attnops_add_client(attnops_run_python_weights run_python_weights.cpp)
add_python_tests(modules safetensors weights WITH_PACKAGE graph_attention multihead_attention)
