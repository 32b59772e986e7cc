# The examples' parts in C++, and the programs themselves from Python.

find_package(ZLIB REQUIRED)
add_executable(attnops_example_tests
  corpus_test.cpp
  digits_test.cpp
  files_test.cpp
  heat_map_test.cpp
  scores_test.cpp
  tagger_test.cpp)
set_target_properties(attnops_example_tests PROPERTIES UNITY_BUILD ON)
target_compile_options(attnops_example_tests PRIVATE -O0)
target_link_libraries(attnops_example_tests PRIVATE examples_text GTest::gtest_main ZLIB::ZLIB)
if(TARGET transcribe)
  target_sources(attnops_example_tests PRIVATE captions_test.cpp word_starts_test.cpp)
  target_link_libraries(attnops_example_tests PRIVATE transcribe_parts)
endif()
add_test(NAME examples.parts COMMAND attnops_example_tests)
set_tests_properties(examples.parts PROPERTIES LABELS examples)

add_python_tests(examples graph seq2seq tagger_and_classifier vision)

if(TARGET transcribe)
  find_program(ATTNOPS_FFMPEG ffmpeg HINTS ${FFmpeg_INCLUDE_DIR}/../bin)
  list(APPEND python_environment ATTNOPS_FFMPEG=${ATTNOPS_FFMPEG})
endif()
foreach(program fine_tune generate transcribe translate)
  if(TARGET ${program})
    add_python_tests(examples WITH_PACKAGE ${program})
  else()
    add_skipped_test(examples.${program} "needs the ${program} example")
  endif()
endforeach()
if(TARGET transcribe AND TARGET translate)
  add_python_tests(examples WITH_PACKAGE pretrained program_io)
endif()
