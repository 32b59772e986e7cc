# A project of its own, for a cross-compiler: the CPU kernels without LibTorch, run under QEMU.
cmake_minimum_required(VERSION 3.25)
project(attnops_arm_tests LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)

add_library(attnops_warnings INTERFACE)
target_compile_options(attnops_warnings INTERFACE -Wall -Wextra -Wshadow -Werror)
include(../../cmake/CpuKernels.cmake)
add_library(attnops_ops INTERFACE)

add_executable(attnops_arm_tests kernels_test.cpp plain_attention.cpp
  ../operators/linear_kernel_test.cpp
  ${GOOGLETEST}/src/gtest-all.cc ${GOOGLETEST}/src/gtest_main.cc)
set_source_files_properties(${GOOGLETEST}/src/gtest-all.cc PROPERTIES COMPILE_OPTIONS -O0)
target_include_directories(attnops_arm_tests PRIVATE ${attnops_cpu_dir}/..)
target_include_directories(attnops_arm_tests SYSTEM PRIVATE ${GOOGLETEST} ${GOOGLETEST}/include)
target_link_libraries(attnops_arm_tests PRIVATE attnops_warnings)
attnops_link_kernels(attnops_arm_tests)
# Static, so that QEMU needs no Arm libraries.
target_link_options(attnops_arm_tests PRIVATE -static)
target_compile_options(attnops_arm_tests PRIVATE -O1)

enable_testing()
function(add_cpu_test cpu widest_path)
  add_test(NAME ${cpu} COMMAND ${QEMU} -cpu ${cpu} $<TARGET_FILE:attnops_arm_tests> ${ARGN})
  set_tests_properties(${cpu} PROPERTIES ENVIRONMENT WIDEST_PATH=${widest_path})
endfunction()
# A Cortex-A72 has Armv8.0 alone, so it also shows that no later instruction has leaked in.
add_cpu_test(cortex-a72 neon --gtest_filter=-*neon_bf16)
add_cpu_test(max neon_bf16 --gtest_filter=*Widest*:ArmInt8.*:LinearKernel.*:*neon_bf16)
