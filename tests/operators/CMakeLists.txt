# Every back end runs all of these. A test that one cannot pass skips itself, and says why.
add_library(attnops_operator_tests OBJECT
  accuracy_rule_test.cpp
  accuracy_test.cpp
  autocast_test.cpp
  breaking_inputs_test.cpp
  cancellation_test.cpp
  convolution_test.cpp
  cpu_path_test.cpp
  dropout_test.cpp
  errors_test.cpp
  flex_test.cpp
  graph_test.cpp
  int8_test.cpp
  large_offsets_test.cpp
  layer_dropout_test.cpp
  layers_test.cpp
  linear_kernel_test.cpp
  main.cpp
  merge_test.cpp
  meta_test.cpp
  narrow_keys_test.cpp
  neighborhood_test.cpp
  output_layout_test.cpp
  packed_test.cpp
  parts_test.cpp
  routes_test.cpp
  torch_internals_test.cpp)
target_include_directories(attnops_operator_tests PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_operator_tests PUBLIC attnops_test_support)
target_compile_definitions(attnops_operator_tests PRIVATE ATTNOPS_PROJECT_VERSION="${PROJECT_VERSION}")
set_target_properties(attnops_operator_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(attnops_tests)
target_link_libraries(attnops_tests PRIVATE attnops_operator_tests attnops_without_cuda)
attnops_link_kernels(attnops_tests)

option(ATTNOPS_SANITIZED_TESTS "Also test the kernels under ASan and UBSan" ON)
if(ATTNOPS_SANITIZED_TESTS)
  add_executable(attnops_tests_sanitized)
  target_link_libraries(attnops_tests_sanitized PRIVATE attnops_operator_tests attnops_without_cuda)
  attnops_link_kernels(attnops_tests_sanitized SANITIZED)
endif()

add_operator_test(operators.quick quick attnops_tests --seed_count=200 --gtest_filter=-Large/*)
# The first to run after an upgrade of PyTorch.
add_operator_test(operators.torch_internals operators attnops_tests --gtest_filter=TorchInternals.*)
# A test of the accuracy rule itself, which one path is enough for.
add_operator_test(operators.planted_errors operators attnops_tests --gtest_filter=*/PlantedError.*)
sample_test(operators.planted_errors 3 0)

# Every run draws other random cases, and each path's sample has other cases of the table.
set(first_seed 0)
set(sample 0)
set(paths portable avx2 avx512 avx512_bf16)
if(attnops_cpu STREQUAL arm)
  set(paths portable neon neon_bf16)
endif()
foreach(path IN LISTS paths)
  set(flags --cpu_path=${path} --gtest_filter=-*/PlantedError.*)
  math(EXPR first_seed "${first_seed} + 100000")
  add_operator_test(operators.${path} operators attnops_tests ${flags} --first_seed=${first_seed})
  math(EXPR third "${sample} % 3")
  sample_test(operators.${path} 3 ${third})
  math(EXPR first_seed "${first_seed} + 100000")
  if(ATTNOPS_SANITIZED_TESTS AND (ATTNOPS_FULL_TESTS OR path MATCHES avx512
                                  OR NOT TARGET attnops_cpu_avx512))
    add_operator_test(sanitized.${path} sanitized attnops_tests_sanitized ${flags}
      --first_seed=${first_seed} --seed_count=300)
    sample_test(sanitized.${path} 9 ${sample})
  endif()
  math(EXPR sample "${sample} + 1")
endforeach()

# This path differs from avx512_bf16 in bfloat16 alone. It runs without AMX too: through oneDNN on
# any CPU with avx512_bf16, and in the sanitized build through plain loops.
if(TARGET attnops_cpu_avx512)
  set(flags --cpu_path=amx --gtest_filter=*BFloat16*:Random*-*/PlantedError.* --seed_count=400)
  add_operator_test(operators.amx operators attnops_tests ${flags} --first_seed=1100000)
  if(ATTNOPS_SANITIZED_TESTS)
    add_operator_test(sanitized.amx sanitized attnops_tests_sanitized ${flags} --first_seed=1200000)
    sample_test(sanitized.amx 5 0)
  endif()
endif()

add_python_tests(operators schemas WITH_PACKAGE flash_attention flex functions layers neighborhood)
