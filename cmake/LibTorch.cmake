# Defines the target attnops::libtorch, and sets torch_root, torch_library_dir and torch_version.
# It is installed too, for attnopsConfig.cmake.
#
# find_package(Torch) stops on a CUDA build of LibTorch when the machine has no CUDA Toolkit, so
# the libraries are located directly. The usual hints work: CMAKE_PREFIX_PATH (LibTorch's root or
# torch.utils.cmake_prefix_path) and Torch_DIR.

set(torch_roots)
if(Torch_DIR)
  list(APPEND torch_roots ${Torch_DIR}/../../..)
endif()
foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
  list(APPEND torch_roots ${prefix} ${prefix}/../..)
endforeach()

find_library(ATTNOPS_TORCH_CPU_LIBRARY torch_cpu HINTS ${torch_roots} PATH_SUFFIXES lib)
if(NOT ATTNOPS_TORCH_CPU_LIBRARY)
  message(FATAL_ERROR "LibTorch was not found. Pass -DCMAKE_PREFIX_PATH=<LibTorch's root folder>.")
endif()
file(REAL_PATH ${ATTNOPS_TORCH_CPU_LIBRARY} torch_cpu_library)
cmake_path(GET torch_cpu_library PARENT_PATH torch_library_dir)
cmake_path(GET torch_library_dir PARENT_PATH torch_root)

include(${torch_root}/share/cmake/Torch/TorchConfigVersion.cmake)
set(torch_version ${PACKAGE_VERSION})
if(torch_version VERSION_LESS 2.11)
  message(FATAL_ERROR "attnops needs LibTorch 2.11 or later; ${torch_root} is ${torch_version}.")
endif()
message(STATUS "LibTorch ${torch_version}: ${torch_root}")

# A program's own at::parallel_for runs serially unless it is compiled with OpenMP. LibTorch brings
# GCC's runtime. Another compiler would add a second one, which ignores set_num_threads.
set(openmp_flags $<$<CXX_COMPILER_ID:GNU>:-fopenmp>)

add_library(attnops::libtorch INTERFACE IMPORTED GLOBAL)
target_compile_features(attnops::libtorch INTERFACE cxx_std_20)
target_include_directories(attnops::libtorch INTERFACE
  ${torch_root}/include ${torch_root}/include/torch/csrc/api/include)
target_link_libraries(attnops::libtorch INTERFACE
  ${torch_cpu_library} ${torch_library_dir}/libc10${CMAKE_SHARED_LIBRARY_SUFFIX})
target_compile_options(attnops::libtorch INTERFACE ${openmp_flags})
target_link_options(attnops::libtorch INTERFACE ${openmp_flags})
# conda's LibTorch needs the newer libstdc++ beside it, which the loader takes too.
target_link_directories(attnops::libtorch INTERFACE ${torch_library_dir})
