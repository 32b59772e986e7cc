# What both programs use.
add_library(attnops_bench_common STATIC resident_memory.cpp timing.cpp)
target_include_directories(attnops_bench_common PUBLIC ..)
target_link_libraries(attnops_bench_common PUBLIC
  attnops::attnops attnops::fmt attnops_warnings CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(attnops_bench_common PROPERTIES UNITY_BUILD ON)
target_compile_options(attnops_bench_common PRIVATE -Og)
