add_library(attnops_switch OBJECT fused_cpu.cpp multihead.cpp routing.cpp sdpa.cpp state.cpp)
set_target_properties(attnops_switch PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(attnops_switch PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_switch PRIVATE attnops::libtorch attnops::fmt attnops_warnings)

target_sources(attnops PRIVATE $<TARGET_OBJECTS:attnops_switch>)
