# For a GPU and for the emulator alike.
add_library(attnops_cuda_tests OBJECT kernels_test.cpp primitives_test.cpp)
target_include_directories(attnops_cuda_tests PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_cuda_tests PUBLIC attnops_test_support)
set_target_properties(attnops_cuda_tests PROPERTIES UNITY_BUILD ON)

set(tuner_dir ${PROJECT_SOURCE_DIR}/benchmarks/cuda)
set(attnops_tuner_shapes ${tuner_dir}/forward_shapes.cu ${tuner_dir}/key_gradient_shapes.cu
  ${tuner_dir}/query_gradient_shapes.cu)
set(attnops_tuner_shapes ${attnops_tuner_shapes} PARENT_SCOPE)

if(NOT attnops_has_cuda)
  add_skipped_test(cuda.spills "needs nvcc")
  add_skipped_test(gpu.operators "needs nvcc and a GPU")
  return()
endif()

attnops_add_cuda_objects(attnops_primitives_kernel primitives_kernel.cu)
target_include_directories(attnops_primitives_kernel PRIVATE ${PROJECT_SOURCE_DIR}/tests)

add_executable(attnops_gpu_tests)
attnops_link_kernels(attnops_gpu_tests)
target_link_libraries(attnops_gpu_tests PRIVATE attnops_operator_tests attnops_cuda_tests
  attnops_primitives_kernel attnops_with_cuda attnops_cuda_kernels attnops_torch_devices)
add_operator_test(gpu.operators gpu attnops_gpu_tests --device=cuda --gtest_filter=-*/PlantedError.*)

# The tuner has only the kernels that it times, and no LibTorch.
set(tuned_kernels ${attnops_cuda_kernels})
list(FILTER tuned_kernels INCLUDE REGEX "(16_bit_[0-9]+|plan_kernels|row_kernels|shown_regions)[.]cu$")
attnops_add_cuda_objects(attnops_tuned_kernels EXCLUDE_FROM_ALL ${tuned_kernels} ${attnops_tuner_shapes})
set(tuned_plan ${attnops_cuda_plan})
list(FILTER tuned_plan EXCLUDE REGEX "kernel_choice[.]cpp$")
add_executable(attnops_tune EXCLUDE_FROM_ALL ${tuner_dir}/tune.cpp ${tuner_dir}/gpu_device.cpp
  ${attnops_cuda_dir}/launch.cpp ${tuned_plan})
target_include_directories(attnops_tune PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_tune PRIVATE attnops_tuned_kernels attnops::fmt attnops_warnings CUDA::cudart)

option(ATTNOPS_CUDA_COMPILE_CHECKS "Also compile for other GPUs, and check for register spills" ON)
if(NOT ATTNOPS_CUDA_COMPILE_CHECKS)
  return()
endif()

# The oldest GPU, and the two kinds of Blackwell, which nvcc knows from 12.8 on.
set(other_architectures 75)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND other_architectures 100 120)
endif()
foreach(architecture IN LISTS other_architectures)
  set(kernels ${attnops_cuda_kernels})
  if(NOT ATTNOPS_FULL_TESTS)
    # A sample. sm_75 runs no kernel on tensor cores, so it gets a general one too.
    list(FILTER kernels INCLUDE REGEX "(16_bit_256|row_kernels)[.]cu$")
    if(architecture EQUAL 75)
      list(APPEND kernels ${attnops_cuda_dir}/kernels/sets/general_float.cu)
    endif()
  endif()
  attnops_add_cuda_objects(attnops_sm${architecture}_kernels ${kernels})
  set_target_properties(attnops_sm${architecture}_kernels PROPERTIES CUDA_ARCHITECTURES ${architecture}-real)
endforeach()

# Triton, which pip installs with PyTorch, carries one too.
find_program(ATTNOPS_CUOBJDUMP cuobjdump
  HINTS ${CUDAToolkit_BIN_DIR} ${torch_root}/../triton/backends/nvidia/bin)
if(ATTNOPS_CUOBJDUMP AND CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)90(-real)?(;|$)")
  add_test(NAME cuda.spills
    COMMAND ${CMAKE_COMMAND} -DCUOBJDUMP=${ATTNOPS_CUOBJDUMP} -DLIBRARY=$<TARGET_FILE:attnops>
            -P ${CMAKE_CURRENT_SOURCE_DIR}/check_spills.cmake)
else()
  add_skipped_test(cuda.spills "needs cuobjdump and a build for sm_90")
endif()
