list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
find_package(SentencePiece)
find_package(nlohmann_json 3.10 CONFIG QUIET)
if(NOT SentencePiece_FOUND OR NOT nlohmann_json_FOUND)
  message(STATUS "The translate example is off: it needs SentencePiece and nlohmann_json")
  return()
endif()

add_executable(translate main.cpp safetensors.cpp t5.cpp tokenizer.cpp)
target_link_libraries(translate PRIVATE
  examples_common nlohmann_json::nlohmann_json SentencePiece::SentencePiece)
set_target_properties(translate PROPERTIES UNITY_BUILD ON)
attnops_compile_as_client(translate)
