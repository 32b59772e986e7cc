find_package(GTest REQUIRED)

# Test code spends its time inside LibTorch, so it is compiled for a short build.
add_library(attnops_test_options INTERFACE)
target_include_directories(attnops_test_options INTERFACE
  ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(attnops_test_options INTERFACE attnops::libtorch attnops_warnings GTest::gtest)
target_compile_options(attnops_test_options INTERFACE -O1)

# The cases, the reference and the accuracy rule. They use the public API alone.
add_library(attnops_test_support STATIC
  support/accuracy.cpp
  support/call.cpp
  support/case.cpp
  support/case_table.cpp
  support/evaluate.cpp
  support/layout.cpp
  support/random_case.cpp
  support/reference.cpp)
target_link_libraries(attnops_test_support PUBLIC attnops_test_options)

# Tests often ask for more threads than there are cores, where spinning would slow them manyfold.
set(attnops_test_environment OMP_WAIT_POLICY=passive)

add_subdirectory(operators)
add_subdirectory(host)
if(Python_EXECUTABLE)
  add_subdirectory(python)
else()
  message(STATUS "Python tests are off: pass -DPython_EXECUTABLE=<a Python with torch and pytest>")
endif()

add_subdirectory(nn)
if(ATTNOPS_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
