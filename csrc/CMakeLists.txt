# The operators, as objects so that the tests can link them with other builds of the kernels.
add_library(attnops_ops OBJECT
  cpu/aten_runtime.cpp
  ops/api.cpp
  ops/attention_autograd.cpp
  ops/attention_kernels.cpp
  ops/binding.cpp
  ops/call.cpp
  ops/formulas.cpp
  ops/merge.cpp
  ops/outputs.cpp
  ops/private_ops.cpp
  ops/public_ops.cpp
  ops/validate.cpp)
target_include_directories(attnops_ops PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(attnops_ops PUBLIC attnops::libtorch PRIVATE attnops::fmt attnops_warnings)
target_compile_definitions(attnops_ops PRIVATE ATTNOPS_VERSION="${PROJECT_VERSION}")
target_compile_options(attnops_ops PRIVATE $<$<CONFIG:Release>:-O2>)
target_precompile_headers(attnops_ops PRIVATE <torch/library.h> <ATen/core/Tensor.h> <fmt/format.h>
  <ATen/core/dispatch/Dispatcher.h>)

add_library(attnops SHARED)
add_library(attnops::attnops ALIAS attnops)
target_include_directories(attnops PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(attnops PUBLIC attnops::libtorch PRIVATE attnops::fmt attnops_warnings)
attnops_link_kernels(attnops)
# A program that only loads TorchScript names no symbol of ours, and would lose the operators.
target_link_options(attnops INTERFACE LINKER:--no-as-needed)

add_subdirectory(nn)
