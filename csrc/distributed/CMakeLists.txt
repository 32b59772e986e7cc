add_library(attnops_distributed OBJECT agreement.cpp api.cpp passes.cpp plan.cpp precision.cpp transfer.cpp)
set_target_properties(attnops_distributed PROPERTIES UNITY_BUILD ON)
target_include_directories(attnops_distributed PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_distributed PRIVATE attnops::libtorch attnops::fmt attnops_warnings)
# Its time goes to the kernels and the network.
target_compile_options(attnops_distributed PRIVATE -O1)

target_sources(attnops PRIVATE $<TARGET_OBJECTS:attnops_distributed>)
