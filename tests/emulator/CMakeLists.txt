# The CUDA kernels and their launch plan, compiled for the host over this folder's primitives.

add_library(attnops_emulator_options INTERFACE)
target_include_directories(attnops_emulator_options INTERFACE
  ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/csrc ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(attnops_emulator_options INTERFACE attnops::libtorch attnops_warnings)
target_compile_options(attnops_emulator_options INTERFACE
  -O2 -mavx2 -mfma -mf16c -ffp-contract=off -fno-math-errno)

set_source_files_properties(${attnops_cuda_kernels} ${attnops_tuner_shapes} ../cuda/primitives_kernel.cu
  PROPERTIES LANGUAGE CXX)
add_library(attnops_emulator OBJECT ${attnops_cuda_kernels} ${attnops_cuda_plan}
  ../cuda/primitives_kernel.cu cuda_call.cpp global_memory.cpp scheduler.cpp shared_memory.cpp
  tensor_core.cpp warp_operations.cpp)
target_link_libraries(attnops_emulator PUBLIC attnops_emulator_options)

add_executable(attnops_emulator_tests devices_test.cpp strictness_test.cpp)
set_target_properties(attnops_emulator_tests PROPERTIES UNITY_BUILD ON)
target_include_directories(attnops_emulator_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
attnops_link_kernels(attnops_emulator_tests)
target_link_libraries(attnops_emulator_tests PRIVATE
  attnops_operator_tests attnops_cuda_tests attnops_emulator)

# --cpu_path reports a CPU that cannot run the emulator as skipped.
function(add_emulator_test name filter)
  add_operator_test(emulator.${name} emulator attnops_emulator_tests
    --cpu_path=avx2 --gtest_filter=${filter} ${ARGN})
endfunction()
add_emulator_test(cases Small/Accuracy.*)
# An emulated long case takes seconds, so the sample draws on one dtype. The two cases of 65,536
# blocks take minutes in each dtype, and are left to a GPU.
if(ATTNOPS_FULL_TESTS)
  add_emulator_test(large_cases Large/*Accuracy.*-*_65536*)
else()
  add_emulator_test(large_cases Large/*Accuracy.*_BFloat16-*_65536*)
endif()
add_emulator_test(random Random/* --first_seed=900000 --seed_count=400)
set(other_tables Cuda/Tiling.*:*/SplitAndMerged.*:*/SecondDerivative.*:*/Meta.*:*ValuesWithAMean.*)
string(APPEND other_tables :*/BreakingInput.*)
add_emulator_test(other_tables ${other_tables})
foreach(name IN ITEMS cases large_cases random other_tables)
  sample_test(emulator.${name} 5 0)
endforeach()
# PlantedError tests the accuracy rule, and not a kernel.
add_emulator_test(rest -Random/*:*/*Accuracy.*:*/PlantedError.*:${other_tables})

add_executable(attnops_emulated_tune ${PROJECT_SOURCE_DIR}/benchmarks/cuda/tune.cpp
  ${attnops_tuner_shapes} timed_device.cpp)
target_include_directories(attnops_emulated_tune PRIVATE ${PROJECT_SOURCE_DIR}/benchmarks/cuda)
target_link_libraries(attnops_emulated_tune PRIVATE attnops_emulator attnops::fmt)
if(ATTNOPS_FULL_TESTS)
  add_test(NAME emulator.tuner COMMAND attnops_emulated_tune)
else()
  set_target_properties(attnops_emulated_tune PROPERTIES EXCLUDE_FROM_ALL ON)
  add_skipped_test(emulator.tuner "needs --full")
endif()

# CuTe's headers include CUDA's.
find_path(ATTNOPS_CUTLASS_INCLUDE_DIR cute/atom/mma_traits_sm80.hpp)
if(attnops_has_cuda AND ATTNOPS_CUTLASS_INCLUDE_DIR)
  add_executable(attnops_fragment_tests fragment_layout_test.cpp global_memory.cpp scheduler.cpp
    shared_memory.cpp tensor_core.cpp warp_operations.cpp)
  find_path(ATTNOPS_CCCL_INCLUDE_DIR cuda/std/utility REQUIRED
    HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl)
  target_include_directories(attnops_fragment_tests SYSTEM PRIVATE
    ${ATTNOPS_CUTLASS_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS} ${ATTNOPS_CCCL_INCLUDE_DIR})
  target_link_libraries(attnops_fragment_tests PRIVATE attnops_emulator_options GTest::gtest_main)
  add_test(NAME emulator.fragments COMMAND attnops_fragment_tests)
  set_tests_properties(emulator.fragments PROPERTIES LABELS emulator)
else()
  add_skipped_test(emulator.fragments "needs the CUDA Toolkit and ATTNOPS_CUTLASS_INCLUDE_DIR")
endif()
