find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

set(tensor_sources accuracy.cpp inputs.cpp measure.cpp native_bias.cpp native_ways.cpp way.cpp)
set(other_sources
  cases.cpp command_line.cpp json_report.cpp machine.cpp main.cpp problem.cpp resident_memory.cpp
  table.cpp timing.cpp)

add_executable(attnops_bench ${tensor_sources} ${other_sources} peak.cpp)
target_link_libraries(attnops_bench PRIVATE
  attnops::attnops attnops::fmt attnops_warnings CLI11::CLI11 nlohmann_json::nlohmann_json)

# Parsing LibTorch's headers once, and optimising only lightly what merely calls into it, keeps the
# build short. The FMA loops must be optimised and fused in every build type.
set_target_properties(attnops_bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${tensor_sources} PROPERTIES UNITY_GROUP tensors)
set_source_files_properties(${other_sources} PROPERTIES UNITY_GROUP other)
target_compile_options(attnops_bench PRIVATE -Og)
set_source_files_properties(peak.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast")

add_executable(attnops_model_bench models.cpp resident_memory.cpp timing.cpp)
target_link_libraries(attnops_model_bench PRIVATE
  attnops::attnops attnops::fmt attnops_warnings CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_options(attnops_model_bench PRIVATE -O0)

if(ATTNOPS_BUILD_TESTS)
  enable_testing()
  add_test(NAME Benchmark.ReportsATinyShapeAsJson
    COMMAND ${CMAKE_COMMAND} -DBENCH=$<TARGET_FILE:attnops_bench>
            -DREPORT=${CMAKE_CURRENT_BINARY_DIR}/tiny_shape.json
            -P ${CMAKE_CURRENT_SOURCE_DIR}/check_report.cmake)
endif()
