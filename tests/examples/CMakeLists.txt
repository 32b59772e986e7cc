# tests/python runs the programs themselves.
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
if(TARGET generate)
  target_sources(attnops_example_tests PRIVATE word_starts_test.cpp)
  target_link_libraries(attnops_example_tests PRIVATE pretrained_text)
endif()
add_test(NAME example_text COMMAND attnops_example_tests)
