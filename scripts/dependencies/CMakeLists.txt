# Not part of the build: writes to missing.txt the C++ packages that CMake cannot find.
cmake_minimum_required(VERSION 3.25)
project(attnops_dependencies LANGUAGES CXX)

find_package(GTest 1.11 CONFIG QUIET)
find_package(CLI11 2.1 CONFIG QUIET)
find_package(nlohmann_json 3.10 CONFIG QUIET)
find_package(ZLIB QUIET)
include(../../cmake/PlainLibraries.cmake)

set(missing "")
foreach(package GTest CLI11 nlohmann_json ZLIB SentencePiece Oniguruma utf8proc FFmpeg)
  if(NOT ${package}_FOUND)
    string(APPEND missing "${package}\n")
  endif()
endforeach()
file(WRITE ${PROJECT_BINARY_DIR}/missing.txt "${missing}")
