# The manual's code blocks, links and names.

# A block that holds one of these texts needs something that this build lacks.
set(lacking)
if(NOT ATTNOPS_TORCHSCRIPT)
  list(APPEND lacking attnops/torchscript.h)
endif()
if(NOT attnops_has_distributed)
  list(APPEND lacking attnops.distributed attnops/distributed.h)
endif()

# The part of the examples that a block may use.
set(example_libraries)
if(TARGET examples_distributed AND attnops_has_distributed
   AND USE_C10D_GLOO IN_LIST torch_distributed_definitions)
  list(APPEND example_libraries examples_distributed)
else()
  list(APPEND lacking join_torchrun_group)
endif()
set(models)
if(attnops_has_models)
  set(models attnops::models)
else()
  list(APPEND lacking attnops/models/)
endif()

list(JOIN lacking " " lacking_words)
list(APPEND python_environment "ATTNOPS_MANUAL_LACKS=${lacking_words}")

# The program NAME, which holds the C++ blocks of the given pages.
function(add_manual_program name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE files)
  add_custom_command(OUTPUT ${name}.cpp
    COMMAND ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/generate_cpp.py ${name}.cpp
            --pages ${ARGN} --lacking ${lacking}
    DEPENDS generate_cpp.py pages.py ${files})
  attnops_add_client(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE ${models})
  # An example may name a result only to show it, and may declare an earlier block's name again.
  set_source_files_properties(${name}.cpp PROPERTIES
    COMPILE_OPTIONS "-Wno-shadow;-Wno-unused-variable;-Wno-unused-but-set-variable")
  # The linter reads no generated code.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

file(GLOB_RECURSE pages CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  ${PROJECT_SOURCE_DIR}/docs/*.md)
list(APPEND pages README.md)

# The target docs.guide.images builds and runs docs/guide/images.md alone, without the includes of
# the other pages.
foreach(page IN LISTS pages)
  string(REGEX REPLACE "\\.md$" "" target ${page})
  string(REPLACE / . target ${target})
  add_manual_program(${target}.program ${page})
  set_target_properties(${target}.program PROPERTIES EXCLUDE_FROM_ALL ON)
  file(STRINGS ${PROJECT_SOURCE_DIR}/${page} uses_examples REGEX "^#include \"")
  if(uses_examples)
    target_link_libraries(${target}.program PRIVATE ${example_libraries})
  endif()
  add_custom_target(${target} VERBATIM USES_TERMINAL
    COMMAND ${CMAKE_COMMAND} -E env ${python_environment}
            ATTNOPS_MANUAL_PROGRAM=$<TARGET_FILE:${target}.program>
            ${Python_EXECUTABLE} -m pytest -q -s -rs --tb=short
            ${CMAKE_CURRENT_SOURCE_DIR}/test_examples.py::test_page[${page}])
endforeach()

add_manual_program(attnops_manual ${pages})
target_link_libraries(attnops_manual PRIVATE ${example_libraries})
list(APPEND python_environment ATTNOPS_MANUAL_PROGRAM=$<TARGET_FILE:attnops_manual>)
add_python_tests(manual WITH_PACKAGE examples text)
if(TARGET transcribe AND TARGET translate AND TARGET generate AND TARGET attnops_bench)
  add_python_tests(manual flags)
else()
  add_skipped_test(manual.flags "needs all the examples and the benchmarks")
endif()
