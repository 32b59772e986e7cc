find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
if(ATTNOPS_BUILD_TESTS)
  enable_testing()
endif()

add_subdirectory(common)
add_subdirectory(operators)
add_subdirectory(models)
