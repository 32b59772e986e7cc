# Every build has this part, so that one without ATTNOPS_TORCHSCRIPT still runs stored archives.
add_library(attnops_archive OBJECT
  archived_model.cpp
  bound_model.cpp
  described_models.cpp
  description.cpp)
set_target_properties(attnops_archive PROPERTIES UNITY_BUILD ON)
target_include_directories(attnops_archive PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/csrc)
target_compile_options(attnops_archive PRIVATE $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O1>)
target_link_libraries(attnops_archive PRIVATE attnops::libtorch attnops::fmt attnops_warnings)

target_sources(attnops PRIVATE $<TARGET_OBJECTS:attnops_archive>)
