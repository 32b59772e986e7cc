# What every example and benchmark reads and writes through. It needs no LibTorch.
add_library(program_io STATIC exit_status.cpp input_lines.cpp output_file.cpp)
target_include_directories(program_io PUBLIC ..)
target_link_libraries(program_io PRIVATE attnops::fmt attnops_warnings)
set_target_properties(program_io PROPERTIES UNITY_BUILD ON)
