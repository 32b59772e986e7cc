# Sets attnops_has_cuda, or else attnops_cuda_fault, and defines what builds the CUDA kernels.

set(ATTNOPS_CUDA AUTO CACHE STRING
  "Build the CUDA kernels: ON, OFF, or AUTO for wherever they can be built")
set_property(CACHE ATTNOPS_CUDA PROPERTY STRINGS AUTO ON OFF)

set(attnops_cuda_dir ${PROJECT_SOURCE_DIR}/csrc/cuda)
set(attnops_cuda_kernels sets/16_bit_64.cu sets/16_bit_128.cu sets/16_bit_256.cu sets/16_bit_grid.cu
  sets/general_double.cu sets/general_double_grid.cu sets/general_float.cu sets/general_float_grid.cu
  sets/programs.cu sets/tf32.cu graph_kernels.cu merge.cu plan_kernels.cu row_kernels.cu shown_regions.cu)
set(attnops_cuda_plan grid_plan.cpp kernel_choice.cpp plan.cpp waves.cpp)
list(TRANSFORM attnops_cuda_kernels PREPEND ${attnops_cuda_dir}/kernels/)
list(TRANSFORM attnops_cuda_plan PREPEND ${attnops_cuda_dir}/)

# For programs that make CUDA tensors: loads LibTorch's own CUDA operators, in a build with CUDA.
add_library(attnops_torch_devices INTERFACE)

set(attnops_has_cuda OFF)
set(attnops_cuda_fault "ATTNOPS_CUDA was ${ATTNOPS_CUDA}")
if(NOT ATTNOPS_CUDA)
  message(STATUS "CUDA kernels: off")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/CudaSupport.cmake)
set(c10_cuda_library ${torch_library_dir}/libc10_cuda${CMAKE_SHARED_LIBRARY_SUFFIX})
attnops_check_cuda(${c10_cuda_library} attnops_cuda_architectures attnops_cuda_fault)
function(attnops_leave_out_cuda)
  string(TOUPPER ${ATTNOPS_CUDA} choice)
  if(NOT choice STREQUAL "AUTO")
    message(FATAL_ERROR "ATTNOPS_CUDA is ${ATTNOPS_CUDA}, but ${attnops_cuda_fault}.")
  endif()
  set(level WARNING)
  if(attnops_cuda_fault MATCHES "^(nvcc was not found|this LibTorch was built without CUDA)$")
    set(level STATUS)
  endif()
  message(${level} "The CUDA kernels are left out, because ${attnops_cuda_fault}.")
endfunction()

if(NOT attnops_cuda_architectures)
  attnops_leave_out_cuda()
  return()
elseif(attnops_cuda_fault)
  message(WARNING "Some GPUs are left out, because ${attnops_cuda_fault}.")
endif()

set(CMAKE_CUDA_ARCHITECTURES ${attnops_cuda_architectures} CACHE STRING "The GPUs to build for")
set(CMAKE_CUDA_ARCHITECTURES ${attnops_cuda_architectures})
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
# PyTorch has loaded this runtime already.
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
# CMake knows this flag from 3.25.2 on.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
find_package(CUDAToolkit QUIET)
if(NOT CUDAToolkit_FOUND)
  set(attnops_cuda_fault "the CUDA Toolkit's libcudart.so or headers were not found")
  attnops_leave_out_cuda()
  return()
endif()
set(attnops_has_cuda ON)
message(STATUS "CUDA kernels: ${CMAKE_CUDA_ARCHITECTURES}")

add_library(attnops::libtorch_cuda INTERFACE IMPORTED GLOBAL)
target_link_libraries(attnops::libtorch_cuda INTERFACE
  attnops::libtorch ${c10_cuda_library} CUDA::cudart)

target_link_libraries(attnops_torch_devices INTERFACE
  -Wl,--no-as-needed ${torch_library_dir}/libtorch_cuda${CMAKE_SHARED_LIBRARY_SUFFIX})
# The linker may check torch_cuda against an older NCCL of the system; the loader takes PyTorch's.
target_link_options(attnops_torch_devices INTERFACE LINKER:--allow-shlib-undefined)

# The object library NAME, of CUDA sources.
function(attnops_add_cuda_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
  # Without contraction, each kernel rounds a logit alike, and as the emulator does.
  target_compile_options(${name} PRIVATE -fmad=false -Xcompiler=-Wall,-Wextra)
  # Tools built on clang cannot read nvcc's commands. They see these sources through the emulator.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()
