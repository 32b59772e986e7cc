# Examples and test programs spend their time inside LibTorch, and their builds in its headers. So
# they are not optimised, and share one precompiled header.

function(attnops_set_client_options target)
  target_link_libraries(${target} PRIVATE attnops::libtorch attnops::fmt attnops_warnings)
  # A precompiled header serves only its own flags, and CMake gives programs -fPIE.
  target_compile_options(${target} PRIVATE -O0 -fPIC)
endfunction()

function(attnops_compile_as_client target)
  if(NOT TARGET attnops_client_header)
    set(source ${PROJECT_BINARY_DIR}/client_header.cpp)
    file(CONFIGURE OUTPUT ${source} CONTENT "")
    add_library(attnops_client_header OBJECT ${source})
    attnops_set_client_options(attnops_client_header)
    set_target_properties(attnops_client_header PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    target_precompile_headers(attnops_client_header PRIVATE <torch/nn/cloneable.h>
      <torch/nn/modules/embedding.h> <torch/nn/modules/linear.h> <torch/serialize.h>
      <torch/csrc/jit/serialization/import.h>)
  endif()
  attnops_set_client_options(${target})
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM attnops_client_header)
  endif()
endfunction()

# The program NAME, which uses the shared library as its users do.
function(attnops_add_client name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE attnops::attnops)
  attnops_compile_as_client(${name})
endfunction()
