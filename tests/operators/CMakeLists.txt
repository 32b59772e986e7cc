add_library(attnops_operator_tests OBJECT
  accuracy_rule_test.cpp
  accuracy_test.cpp
  autocast_test.cpp
  breaking_inputs_test.cpp
  convolution_test.cpp
  cpu_path_test.cpp
  dropout_test.cpp
  errors_test.cpp
  large_offsets_test.cpp
  main.cpp
  merge_test.cpp
  meta_test.cpp
  output_layout_test.cpp
  packed_test.cpp)
target_include_directories(attnops_operator_tests PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_operator_tests PUBLIC attnops_test_support)
set_source_files_properties(cpu_path_test.cpp PROPERTIES
  COMPILE_DEFINITIONS ATTNOPS_PROJECT_VERSION="${PROJECT_VERSION}")

add_executable(attnops_tests)
target_link_libraries(attnops_tests PRIVATE attnops_operator_tests)
attnops_link_kernels(attnops_tests)

option(ATTNOPS_SANITIZED_TESTS "Also test the kernels under ASan and UBSan" ON)
if(ATTNOPS_SANITIZED_TESTS)
  add_executable(attnops_tests_sanitized)
  target_link_libraries(attnops_tests_sanitized PRIVATE attnops_operator_tests)
  attnops_link_kernels(attnops_tests_sanitized SANITIZED)
endif()

# Fresh memory is filled with 0xff, so that scratch which is read before it is written gives NaN.
set(sanitizer_environment
  ASAN_OPTIONS=malloc_fill_byte=255:max_malloc_fill_size=268435456
  UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1)

function(add_operator_test name label program)
  add_test(NAME ${name} COMMAND ${program} --gtest_brief=1 ${ARGN})
  set_tests_properties(${name} PROPERTIES
    LABELS ${label}
    SKIP_RETURN_CODE 77
    ENVIRONMENT "${attnops_test_environment};${sanitizer_environment}")
endfunction()

add_operator_test(operators.quick quick attnops_tests --seed_count=200 --gtest_filter=-Large/*)

# Every run draws other random cases.
set(first_seed 0)
foreach(path IN ITEMS portable avx2 avx512 avx512_bf16)
  math(EXPR first_seed "${first_seed} + 100000")
  add_operator_test(operators.${path} operators attnops_tests
    --cpu_path=${path} --first_seed=${first_seed})
  math(EXPR first_seed "${first_seed} + 100000")
  if(ATTNOPS_SANITIZED_TESTS)
    add_operator_test(sanitized.${path} sanitized attnops_tests_sanitized
      --cpu_path=${path} --first_seed=${first_seed} --seed_count=300)
  endif()
endforeach()
