# A project outside attnops, which asks for no C++ standard and does not find LibTorch itself.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(ATTNOPS_SOURCE)
  include(FetchContent)
  FetchContent_Declare(attnops SOURCE_DIR ${ATTNOPS_SOURCE})
  FetchContent_MakeAvailable(attnops)
else()
  find_package(attnops ${WANTED_VERSION} REQUIRED)
  find_package(attnops REQUIRED)
endif()

foreach(program call_api load_only)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE attnops::attnops)
endforeach()
