add_library(attnops_nn OBJECT
  assembly.cpp
  cache.cpp
  cached_attention.cpp
  checks.cpp
  decoder.cpp
  decoder_layer.cpp
  dropout.cpp
  encoder.cpp
  encoder_decoder.cpp
  encoder_layer.cpp
  graph_attention.cpp
  language_model.cpp
  layer_blocks.cpp
  linear.cpp
  multihead_attention.cpp
  neighborhood_attention.cpp
  next_tokens.cpp
  norm.cpp
  option_checks.cpp
  packed_weights.cpp
  position_embedding.cpp
  positions.cpp
  printing.cpp
  ragged_cache.cpp
  ragged_step.cpp
  real_tokens.cpp
  recurrent_encoder_decoder.cpp
  running_parameters.cpp
  search.cpp
  settings.cpp
  state_dict.cpp
  storable.cpp
  token_rules.cpp write_watch.cpp
  tokens.cpp)
find_package(nlohmann_json 3.10 CONFIG QUIET)
if(nlohmann_json_FOUND)
  target_sources(attnops_nn PRIVATE safetensors.cpp)
  target_link_libraries(attnops_nn PRIVATE nlohmann_json::nlohmann_json)
else()
  message(STATUS "read_state_dict will refuse safetensors files: they need nlohmann_json")
  target_sources(attnops_nn PRIVATE no_safetensors.cpp)
endif()
# Nearly all of a module's compile time goes to torch::nn's headers, so they are parsed once.
set_target_properties(attnops_nn PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(attnops_nn PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/csrc)
target_compile_options(attnops_nn PRIVATE $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O2>)
target_link_libraries(attnops_nn PRIVATE attnops::libtorch attnops::fmt attnops_warnings)

target_sources(attnops PRIVATE $<TARGET_OBJECTS:attnops_nn>)
