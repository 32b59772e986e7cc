# Defines attnops::fmt. Where LibTorch carries fmt's headers they come first on the include path, so
# they are the ones to use: two versions of fmt in one program break it.

add_library(attnops::fmt INTERFACE IMPORTED GLOBAL)
if(EXISTS ${torch_root}/include/fmt/format.h)
  target_include_directories(attnops::fmt INTERFACE ${torch_root}/include)
  target_compile_definitions(attnops::fmt INTERFACE FMT_HEADER_ONLY)
else()
  find_package(fmt 9 REQUIRED)
  target_link_libraries(attnops::fmt INTERFACE fmt::fmt-header-only)
endif()
