# The operators, as objects so that the tests can link them with other builds of the kernels.
set(autograd_sources ops/common/formulas.cpp ops/common/operators.cpp
  ops/layers/linear.cpp ops/layers/norms.cpp ops/layers/operators.cpp ops/layers/packed_weight.cpp
  ops/layers/product.cpp
  torch_internals/autograd_state.cpp torch_internals/functorch.cpp)
set(other_sources ops/build_info.cpp ops/common/argument_checks.cpp ops/common/samples.cpp
  ops/common/views.cpp ops/graph/vmap.cpp ops/merge/vmap.cpp ops/sequence/binding.cpp
  ops/sequence/results.cpp ops/sequence/vmap.cpp torch_internals/cpu_runtime.cpp
  torch_internals/python_objects.cpp torch_internals/write_watch.cpp)
foreach(family IN ITEMS sequence grid graph merge)
  list(APPEND autograd_sources ops/${family}/operators.cpp)
  list(APPEND other_sources
    ops/${family}/formula.cpp ops/${family}/kernels.cpp ops/${family}/validate.cpp)
endforeach()
set(flex_sources block_mask formula functions kernels operators validate value)
list(TRANSFORM flex_sources REPLACE ".+" "ops/flex/\\0.cpp")
add_library(attnops_ops OBJECT ${autograd_sources} ${other_sources} ${flex_sources})
# Most of the time to compile or lint a file goes to LibTorch's headers, above all autograd's.
set_target_properties(attnops_ops PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${autograd_sources} PROPERTIES UNITY_GROUP autograd)
set_source_files_properties(${other_sources} PROPERTIES UNITY_GROUP other)
set_source_files_properties(${flex_sources} PROPERTIES UNITY_GROUP flex)
target_include_directories(attnops_ops PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(attnops_ops PRIVATE torch_internals/unshipped)
target_link_libraries(attnops_ops PUBLIC attnops::libtorch
  PRIVATE attnops::fmt attnops_warnings ${CMAKE_DL_LIBS})
target_compile_definitions(attnops_ops PRIVATE ATTNOPS_VERSION="${PROJECT_VERSION}")
target_compile_options(attnops_ops PRIVATE $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O2>)

# The object library NAME: an implementation of ops/common/cuda/call.h.
function(attnops_add_cuda_call name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
  target_link_libraries(${name} PRIVATE attnops::libtorch attnops_warnings)
endfunction()

attnops_add_cuda_call(attnops_without_cuda ops/common/cuda/without_cuda.cpp)
# pip hides what configuring said, so build_info() says it again.
string(REGEX REPLACE "[^-A-Za-z0-9 _.,:/+()]" "" cuda_fault "${attnops_cuda_fault}")
target_compile_definitions(attnops_without_cuda PRIVATE "ATTNOPS_CUDA_FAULT=\"${cuda_fault}\"")
if(attnops_has_cuda)
  attnops_add_cuda_objects(attnops_cuda_kernels ${attnops_cuda_kernels})
  attnops_add_cuda_call(attnops_with_cuda ops/common/cuda/with_cuda.cpp cuda/launch.cpp
    ${attnops_cuda_plan})
  target_link_libraries(attnops_with_cuda PUBLIC attnops::libtorch_cuda)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  target_compile_definitions(attnops_with_cuda PRIVATE ATTNOPS_CUDA_ARCHITECTURES="${architectures}")
endif()

add_library(attnops SHARED)
add_library(attnops::attnops ALIAS attnops)
# No release promises binary compatibility with another, so each has a SONAME of its own.
set_target_properties(attnops PROPERTIES SOVERSION ${PROJECT_VERSION})
target_include_directories(attnops PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(attnops PUBLIC attnops::libtorch PRIVATE attnops::fmt attnops_warnings)
attnops_link_kernels(attnops)
if(attnops_has_cuda)
  target_link_libraries(attnops PRIVATE attnops_with_cuda attnops_cuda_kernels)
else()
  target_link_libraries(attnops PRIVATE attnops_without_cuda)
endif()
# A program that only loads TorchScript names no symbol of ours, and would lose the operators.
attnops_elf_link_options(attnops INTERFACE --no-as-needed)
attnops_export_only_own_names(attnops)

add_subdirectory(switch)
add_subdirectory(nn)
add_subdirectory(archive)
if(attnops_has_distributed)
  add_subdirectory(distributed)
endif()
