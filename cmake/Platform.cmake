# What differs between Linux and macOS, and between x86-64 and Arm. Sets attnops_cpu to x86, arm or
# other, and attnops_own_folder to how a library's search path names the folder that it lies in.

if(WIN32)
  message(FATAL_ERROR "attnops does not support Windows. Build it in WSL.")
elseif(APPLE AND NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "On macOS the compiler must be Clang, whose C++ library LibTorch uses, got "
    "${CMAKE_CXX_COMPILER_ID} at ${CMAKE_CXX_COMPILER}. Set CXX=clang++, in a new build folder.")
endif()

# The compiler is asked, since CMAKE_SYSTEM_PROCESSOR names the host under CMAKE_OSX_ARCHITECTURES,
# and in a CMake that runs under Rosetta.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" ATTNOPS_IS_X86)
check_cxx_symbol_exists(__aarch64__ "" ATTNOPS_IS_ARM)
if(ATTNOPS_IS_X86)
  set(attnops_cpu x86)
elseif(ATTNOPS_IS_ARM)
  set(attnops_cpu arm)
else()
  set(attnops_cpu other)
endif()

if(APPLE)
  set(attnops_own_folder @loader_path)
else()
  set(attnops_own_folder $ORIGIN)
endif()

# Gives TARGET options that only the linkers of ELF files have. Apple's needs none of them: it keeps
# every library that is named, binds each symbol to its library, and trusts what libraries need.
function(attnops_elf_link_options target scope)
  if(NOT APPLE)
    list(TRANSFORM ARGN PREPEND LINKER:)
    target_link_options(${target} ${scope} ${ARGN})
  endif()
endfunction()

function(attnops_export_only_own_names target)
  set(exports ${PROJECT_SOURCE_DIR}/csrc/exports.map)
  attnops_elf_link_options(${target} PRIVATE --version-script=${exports})
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
endfunction()
