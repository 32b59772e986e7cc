# attnops::models, a library of its own, so that the core needs none of its packages.
add_subdirectory(tokenizers)

add_library(attnops_models SHARED
  batches.cpp
  checkpoints/checkpoint.cpp
  checkpoints/origin.cpp
  checkpoints/saving.cpp
  conversation.cpp
  families/bart.cpp
  families/bert.cpp
  families/families.cpp
  families/gpt2.cpp
  families/llama.cpp
  families/t5.cpp
  families/whisper.cpp
  pretrained.cpp
  search_settings.cpp
  speech/spectrogram.cpp
  speech/speech_to_text.cpp
  speech/whisper_settings.cpp
  text_encoder.cpp
  text_generator.cpp
  text_to_text.cpp)
add_library(attnops::models ALIAS attnops_models)
set_target_properties(attnops_models PROPERTIES
  EXPORT_NAME models
  SOVERSION ${PROJECT_VERSION}
  UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(attnops_models PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_models PUBLIC attnops PRIVATE attnops_tokenizers attnops::fmt
  attnops_warnings nlohmann_json::nlohmann_json SentencePiece::SentencePiece Oniguruma::Oniguruma
  utf8proc::utf8proc)
# Its time goes to the core library and to the tokenizers.
target_compile_options(attnops_models PRIVATE $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O1>)
attnops_export_only_own_names(attnops_models)
