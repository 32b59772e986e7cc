set(tensor_sources
  measure/accuracy.cpp measure/measure.cpp
  ways/inputs.cpp ways/native_bias.cpp ways/native_ways.cpp ways/way.cpp)
set(other_sources
  command_line.cpp main.cpp
  cases/cases.cpp cases/problem.cpp cases/sweep.cpp cases/targets.cpp
  measure/imbalance.cpp measure/machine.cpp measure/serial_regions.cpp
  report/json_report.cpp report/table.cpp)

add_executable(attnops_bench ${tensor_sources} ${other_sources} measure/peak.cpp
  ${PROJECT_SOURCE_DIR}/csrc/torch_internals/cpu_runtime.cpp ${attnops_schedule_sources})
target_include_directories(attnops_bench PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_bench PRIVATE attnops_bench_common ${CMAKE_DL_LIBS})

# Parsing LibTorch's headers once, and optimising only lightly what merely calls into it, keeps the
# build short. The FMA loops must be optimised and fused in every build type.
set_target_properties(attnops_bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${tensor_sources} ${PROJECT_SOURCE_DIR}/csrc/torch_internals/cpu_runtime.cpp
  PROPERTIES UNITY_GROUP tensors)
set_source_files_properties(${other_sources} PROPERTIES UNITY_GROUP other)
target_compile_options(attnops_bench PRIVATE -Og)
set_source_files_properties(measure/peak.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast")

if(ATTNOPS_BUILD_TESTS)
  add_test(NAME Benchmark.ReportsATinyShapeAsJson
    COMMAND ${CMAKE_COMMAND} -DBENCH=$<TARGET_FILE:attnops_bench>
            -DREPORT=${CMAKE_CURRENT_BINARY_DIR}/tiny_shape.json
            -P ${CMAKE_CURRENT_SOURCE_DIR}/check_report.cmake)
endif()
