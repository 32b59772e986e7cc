# What every back end must pass.
add_library(attnops_device_tests OBJECT
  accuracy_test.cpp
  breaking_inputs_test.cpp
  dropout_test.cpp
  main.cpp
  merge_test.cpp
  packed_test.cpp)
add_library(attnops_cpu_tests OBJECT
  accuracy_rule_test.cpp
  autocast_test.cpp
  cancellation_test.cpp
  convolution_test.cpp
  cpu_path_test.cpp
  errors_test.cpp
  large_offsets_test.cpp
  meta_test.cpp
  output_layout_test.cpp)
foreach(library IN ITEMS attnops_device_tests attnops_cpu_tests)
  target_include_directories(${library} PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
  target_link_libraries(${library} PUBLIC attnops_test_support)
  set_target_properties(${library} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endforeach()
target_compile_definitions(attnops_cpu_tests PRIVATE ATTNOPS_PROJECT_VERSION="${PROJECT_VERSION}")

add_executable(attnops_tests)
target_link_libraries(attnops_tests PRIVATE attnops_device_tests attnops_cpu_tests attnops_without_cuda)
attnops_link_kernels(attnops_tests)

option(ATTNOPS_SANITIZED_TESTS "Also test the kernels under ASan and UBSan" ON)
if(ATTNOPS_SANITIZED_TESTS)
  add_executable(attnops_tests_sanitized)
  target_link_libraries(attnops_tests_sanitized PRIVATE attnops_device_tests attnops_cpu_tests attnops_without_cuda)
  attnops_link_kernels(attnops_tests_sanitized SANITIZED)
endif()

add_operator_test(operators.quick quick attnops_tests --seed_count=200 --gtest_filter=-Large/*)
# A test of the accuracy rule itself, which one path is enough for.
add_operator_test(operators.planted_errors operators attnops_tests --gtest_filter=*/PlantedError.*)

# Every run draws other random cases, and each path's sample has other cases of the table.
set(first_seed 0)
set(sample 0)
foreach(path IN ITEMS portable avx2 avx512 avx512_bf16)
  set(flags --cpu_path=${path} --gtest_filter=-*/PlantedError.*)
  math(EXPR first_seed "${first_seed} + 100000")
  add_operator_test(operators.${path} operators attnops_tests ${flags} --first_seed=${first_seed})
  math(EXPR first_seed "${first_seed} + 100000")
  if(ATTNOPS_SANITIZED_TESTS)
    add_operator_test(sanitized.${path} sanitized attnops_tests_sanitized ${flags}
      --first_seed=${first_seed} --seed_count=300)
    sample_test(sanitized.${path} 9 ${sample})
    math(EXPR sample "${sample} + 1")
  endif()
endforeach()
