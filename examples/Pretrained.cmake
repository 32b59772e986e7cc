# The programs that run Hugging Face models, over attnops::models.
if(NOT attnops_has_models)
  message(STATUS "translate, generate, fine_tune and transcribe are off: they need attnops::models")
  return()
endif()

function(add_pretrained_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE examples_common attnops::models)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  attnops_compile_as_client(${name})
endfunction()

add_pretrained_program(translate translate/main.cpp)
add_pretrained_program(generate generate.cpp)
add_pretrained_program(fine_tune fine_tune.cpp)

if(FFmpeg_FOUND)
  # The parts that need no LibTorch.
  add_library(transcribe_parts STATIC
    transcribe/captions.cpp transcribe/recording.cpp transcribe/windows.cpp transcribe/word_starts.cpp)
  target_link_libraries(transcribe_parts PUBLIC examples_text FFmpeg::FFmpeg
    PRIVATE utf8proc::utf8proc)
  set_target_properties(transcribe_parts PROPERTIES UNITY_BUILD ON)
  add_pretrained_program(transcribe
    transcribe/hearing.cpp transcribe/main.cpp transcribe/timestamps.cpp transcribe/word_times.cpp)
  target_link_libraries(transcribe PRIVATE transcribe_parts)
else()
  message(STATUS "transcribe is off: it needs FFmpeg 5.1 or later")
endif()
