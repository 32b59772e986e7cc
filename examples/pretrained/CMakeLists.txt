# The programs that run Hugging Face models. Each is built if its packages are found.
find_package(nlohmann_json 3.10 CONFIG QUIET)
if(NOT nlohmann_json_FOUND)
  message(STATUS "translate, generate, fine_tune and transcribe are off: they need nlohmann_json")
  return()
endif()

add_library(pretrained_text STATIC added_tokens.cpp settings.cpp)
target_link_libraries(pretrained_text PUBLIC examples_text nlohmann_json::nlohmann_json)
target_compile_options(pretrained_text PRIVATE -O1)
add_library(pretrained_weights STATIC checkpoint.cpp generation_settings.cpp language_models.cpp
  weights.cpp)
target_link_libraries(pretrained_weights PUBLIC pretrained_text examples_common)
attnops_compile_as_client(pretrained_weights)
set_target_properties(pretrained_text pretrained_weights PROPERTIES UNITY_BUILD ON)

function(add_pretrained_program name)
  list(TRANSFORM ARGN PREPEND ../)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE pretrained_weights)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  attnops_compile_as_client(${name})
endfunction()

if(SentencePiece_FOUND)
  add_pretrained_program(translate translate/main.cpp translate/t5.cpp translate/tokenizer.cpp)
  target_link_libraries(translate PRIVATE SentencePiece::SentencePiece)
else()
  message(STATUS "translate is off: it needs SentencePiece")
endif()

if(NOT Oniguruma_FOUND)
  message(STATUS "generate, fine_tune and transcribe are off: they need Oniguruma 6.9.9 or later")
  return()
endif()
target_sources(pretrained_text PRIVATE byte_pairs.cpp byte_pairs_file.cpp pattern.cpp
  ../generate/chat.cpp ../transcribe/word_starts.cpp)
target_link_libraries(pretrained_text PRIVATE Oniguruma::Oniguruma)
add_pretrained_program(generate generate/main.cpp)
add_pretrained_program(fine_tune fine_tune.cpp)

if(FFmpeg_FOUND)
  add_library(pretrained_sound STATIC ../transcribe/recording.cpp ../transcribe/windows.cpp)
  target_link_libraries(pretrained_sound PUBLIC examples_text FFmpeg::FFmpeg)
  set_target_properties(pretrained_sound PROPERTIES UNITY_BUILD ON)
  add_pretrained_program(transcribe transcribe/hearing.cpp transcribe/main.cpp
    transcribe/spectrogram.cpp transcribe/timestamps.cpp transcribe/whisper.cpp
    transcribe/whisper_settings.cpp transcribe/word_times.cpp)
  target_link_libraries(transcribe PRIVATE pretrained_sound)
else()
  message(STATUS "transcribe is off: it needs FFmpeg 5.1 or later")
endif()
