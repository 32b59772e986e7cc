# Python loads this before PyTorch, so it must not bring in a C++ runtime other than PyTorch's.
add_library(attnops_mkl_override SHARED mkl_override.cpp)
target_include_directories(attnops_mkl_override PRIVATE ..)
target_link_libraries(attnops_mkl_override PRIVATE attnops_warnings ${CMAKE_DL_LIBS})
attnops_elf_link_options(attnops_mkl_override PRIVATE --as-needed)

# What both programs use. The override must come before LibTorch, as the first definition wins.
add_library(attnops_bench_common STATIC baseline.cpp resident_memory.cpp timing.cpp)
target_include_directories(attnops_bench_common PUBLIC ..)
target_link_libraries(attnops_bench_common PUBLIC attnops_mkl_override
  attnops::attnops attnops::fmt attnops_warnings program_io CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(attnops_bench_common PROPERTIES UNITY_BUILD ON)
target_compile_options(attnops_bench_common PRIVATE -Og)
