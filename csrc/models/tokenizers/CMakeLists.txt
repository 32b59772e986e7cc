# The tokenizers and the chat template. They include nothing of LibTorch, so they compile quickly.
add_library(attnops_tokenizers OBJECT
  ../files.cpp
  ../settings.cpp
  added_tokens.cpp
  added_tokens_files.cpp
  byte_alphabet.cpp
  byte_pairs.cpp
  character_map.cpp
  chat_format.cpp
  chat_template.cpp
  decoder.cpp
  folder.cpp
  normalizers.cpp
  pattern.cpp
  pipeline.cpp
  post_processor.cpp
  pre_tokenizers.cpp
  read_pipeline.cpp
  sentence_pieces.cpp
  tokenizer.cpp
  unicode.cpp
  unigram.cpp
  vocabulary.cpp
  word_pieces.cpp)
set_target_properties(attnops_tokenizers PROPERTIES
  UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
target_compile_features(attnops_tokenizers PRIVATE cxx_std_20)
target_compile_options(attnops_tokenizers PRIVATE $<$<CONFIG:Release>:-O2>)
target_include_directories(attnops_tokenizers PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_tokenizers PRIVATE
  attnops::fmt attnops_warnings nlohmann_json::nlohmann_json SentencePiece::SentencePiece
  Oniguruma::Oniguruma utf8proc::utf8proc)
