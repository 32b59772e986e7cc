find_package(CLI11 2.1 CONFIG REQUIRED)

# The part of `pronounce` that needs no LibTorch.
add_library(pronounce_text STATIC
  pronounce/dictionary.cpp
  pronounce/error_rates.cpp
  pronounce/vocabulary.cpp)
target_include_directories(pronounce_text PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(pronounce_text PRIVATE attnops::fmt attnops_warnings)

add_executable(pronounce
  pronounce/batches.cpp
  pronounce/decoding.cpp
  pronounce/main.cpp
  pronounce/training.cpp)
target_link_libraries(pronounce PRIVATE
  pronounce_text attnops::attnops attnops::fmt attnops_warnings CLI11::CLI11)

set_target_properties(pronounce_text pronounce PROPERTIES UNITY_BUILD ON)

add_executable(run_torchscript run_torchscript.cpp)
target_link_libraries(run_torchscript PRIVATE attnops::attnops attnops_warnings CLI11::CLI11)

# These programs spend their time inside LibTorch: optimising them would only lengthen the build.
foreach(program pronounce run_torchscript)
  target_compile_options(${program} PRIVATE -O0)
endforeach()
