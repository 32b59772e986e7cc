set(ATTNOPS_GOOGLETEST_DIR "" CACHE PATH "GoogleTest's sources, to use in place of an installed one")
if(ATTNOPS_GOOGLETEST_DIR)
  set(BUILD_GMOCK OFF)
  add_subdirectory(${ATTNOPS_GOOGLETEST_DIR} googletest EXCLUDE_FROM_ALL SYSTEM)
else()
  find_package(GTest REQUIRED)
endif()

option(ATTNOPS_FULL_TESTS "Run all of the exhaustive tests, and not a sample of them" ON)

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
  support/device.cpp
  support/evaluate.cpp
  support/flex_case.cpp
  support/graph_case.cpp
  support/grid_case.cpp
  support/layout.cpp
  support/random_case.cpp
  support/reference.cpp)
target_link_libraries(attnops_test_support PUBLIC attnops_test_options)
set_target_properties(attnops_test_support PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# Tests often ask for more threads than there are cores, where spinning would slow them manyfold.
set(attnops_test_environment OMP_WAIT_POLICY=passive)

# Fresh memory is filled with 0xff, so that scratch which is read before it is written gives NaN.
set(sanitizer_environment
  ASAN_OPTIONS=malloc_fill_byte=255:max_malloc_fill_size=268435456
  UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1)

function(add_operator_test name label program)
  add_test(NAME ${name} COMMAND ${program} --gtest_brief=1 ${ARGN})
  set_tests_properties(${name} PROPERTIES
    LABELS ${label}
    SKIP_RETURN_CODE 77
    ENVIRONMENT "${attnops_test_environment};${sanitizer_environment}")
endfunction()

# Without ATTNOPS_FULL_TESTS, the test NAME runs one case in EVERY, from case number FIRST on. Cases
# cycle through 4 dtypes or 7 variants, so EVERY should share no factor with those.
function(sample_test name every first)
  if(NOT ATTNOPS_FULL_TESTS)
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT
      GTEST_TOTAL_SHARDS=${every} GTEST_SHARD_INDEX=${first})
  endif()
endfunction()

function(add_skipped_test name reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
endfunction()

set(python_environment
  ${attnops_test_environment}
  ATTNOPS_LIBRARY=$<TARGET_FILE:attnops>
  ATTNOPS_PROGRAMS=$<TARGET_FILE_DIR:attnops_train_saved_model>
  ATTNOPS_BUILD_DIR=${PROJECT_BINARY_DIR}
  ATTNOPS_FULL_TESTS=$<BOOL:${ATTNOPS_FULL_TESTS}>
  ATTNOPS_TORCHSCRIPT=$<BOOL:${ATTNOPS_TORCHSCRIPT}>
  TORCHINDUCTOR_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/inductor
  PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/support/python:${PROJECT_SOURCE_DIR}/benchmarks/python
  # .venv holds no bytecode, so without this cache every test would compile PyTorch again.
  PYTHONDONTWRITEBYTECODE=
  PYTHONPYCACHEPREFIX=${CMAKE_CURRENT_BINARY_DIR}/pycache)

option(ATTNOPS_PACKAGE_TESTS "Test the Python package, which scripts/test.sh installs" OFF)
if(NOT Python_EXECUTABLE)
  message(STATUS "Python tests are off: pass -DPython_EXECUTABLE=<a Python with torch and pytest>")
endif()

# add_python_tests(SUBJECT [TOPIC...] [WITH_PACKAGE TOPIC...])
# The test SUBJECT.TOPIC runs test_TOPIC.py of the calling folder. Those after WITH_PACKAGE need the
# Python package or the rest of requirements-dev.txt. The others need only PyTorch and pytest.
function(add_python_tests subject)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" WITH_PACKAGE)
  if(NOT Python_EXECUTABLE)
    return()
  endif()
  set(topics ${arg_UNPARSED_ARGUMENTS})
  if(ATTNOPS_PACKAGE_TESTS)
    list(APPEND topics ${arg_WITH_PACKAGE})
  endif()
  foreach(topic IN LISTS topics)
    add_test(NAME ${subject}.${topic}
      COMMAND ${Python_EXECUTABLE} -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR}/test_${topic}.py)
    set_tests_properties(${subject}.${topic} PROPERTIES
      LABELS ${subject}
      SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped(, [0-9]+ warnings?)? in"
      ENVIRONMENT "${python_environment}")
    # The longest start first, so that no core waits for one of them at the end.
    if("${subject}.${topic}" MATCHES "^(manual.examples|pytorch.compile|distributed.ring)$")
      set_tests_properties(${subject}.${topic} PROPERTIES COST 100)
    endif()
  endforeach()
endfunction()

add_subdirectory(core)
add_subdirectory(cpu)
add_subdirectory(operators)
add_subdirectory(cuda)
option(ATTNOPS_EMULATOR_TESTS "Run the CUDA kernels in the emulator" ON)
if(ATTNOPS_EMULATOR_TESTS AND attnops_cpu STREQUAL x86)
  add_subdirectory(emulator)
else()
  add_skipped_test(emulator "needs x86-64 and ATTNOPS_EMULATOR_TESTS")
endif()
add_subdirectory(platforms)
add_subdirectory(runtime)
add_subdirectory(pytorch)
add_subdirectory(conformance)
add_subdirectory(switch)
add_subdirectory(nn)
if(attnops_has_models)
  add_subdirectory(models)
else()
  add_skipped_test(models "needs attnops::models")
endif()
add_subdirectory(deployment)
add_subdirectory(hugging_face)
add_subdirectory(integrations)
add_subdirectory(optimize)
add_subdirectory(install)
if(ATTNOPS_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(ATTNOPS_PACKAGE_TESTS)
  add_subdirectory(distributed)
  add_subdirectory(manual)
  add_subdirectory(releases)
endif()
