add_library(attnops SHARED)
add_library(attnops::attnops ALIAS attnops)
target_include_directories(attnops PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(attnops PUBLIC attnops::libtorch PRIVATE attnops::fmt attnops_warnings)
# A program that only loads TorchScript names no symbol of ours, and would lose the operators.
target_link_options(attnops INTERFACE LINKER:--no-as-needed)

add_subdirectory(nn)
