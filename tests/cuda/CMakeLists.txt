# For a GPU and for the emulator alike.
add_library(attnops_cuda_tests OBJECT kernels_test.cpp primitives_test.cpp)
target_include_directories(attnops_cuda_tests PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_cuda_tests PUBLIC attnops_test_support)

if(NOT attnops_has_cuda)
  add_skipped_test(cuda.spills "needs nvcc")
  add_skipped_test(gpu.operators "needs nvcc and a GPU")
  return()
endif()

attnops_add_cuda_objects(attnops_primitives_kernel primitives_kernel.cu)
target_include_directories(attnops_primitives_kernel PRIVATE ${PROJECT_SOURCE_DIR}/tests)

add_executable(attnops_gpu_tests)
attnops_link_kernels(attnops_gpu_tests)
target_link_libraries(attnops_gpu_tests PRIVATE attnops_device_tests attnops_cuda_tests
  attnops_primitives_kernel attnops_with_cuda attnops_cuda_kernels attnops_torch_devices)
add_operator_test(gpu.operators gpu attnops_gpu_tests --device=cuda)

option(ATTNOPS_CUDA_COMPILE_CHECKS "Also compile for sm_75, and check for register spills" ON)
if(ATTNOPS_CUDA_COMPILE_CHECKS)
  attnops_add_cuda_objects(attnops_sm75_kernels ${attnops_cuda_kernels})
  set_target_properties(attnops_sm75_kernels PROPERTIES CUDA_ARCHITECTURES 75-real)

  set(reports)
  foreach(dtype IN ITEMS bfloat16 float16)
    set(report ${CMAKE_CURRENT_BINARY_DIR}/${dtype}_ptxas.txt)
    set(source ${attnops_cuda_dir}/kernels/${dtype}_kernels.cu)
    add_custom_command(OUTPUT ${report} DEPFILE ${report}.d DEPENDS ${source}
      COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 -arch=sm_90 -O3 -fmad=false
              -I${PROJECT_SOURCE_DIR}/csrc -Xptxas=-v -MD -MF ${report}.d -MT ${report}
              -cubin -o ${report}.cubin ${source} > ${report} 2>&1)
    list(APPEND reports ${report})
  endforeach()
  add_custom_target(attnops_ptxas_reports ALL DEPENDS ${reports})
  add_test(NAME cuda.spills
    COMMAND ${CMAKE_COMMAND} "-DREPORTS=${reports}" -P ${CMAKE_CURRENT_SOURCE_DIR}/check_spills.cmake)
endif()
