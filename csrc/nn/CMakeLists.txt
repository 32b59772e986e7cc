add_library(attnops_nn OBJECT
  assembly.cpp
  beam_search.cpp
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
  layer_blocks.cpp
  linear.cpp
  multihead_attention.cpp
  neighborhood_attention.cpp
  norm.cpp
  option_checks.cpp
  position_embedding.cpp
  positions.cpp
  printing.cpp
  real_tokens.cpp
  recurrent_encoder_decoder.cpp
  settings.cpp
  state_dict.cpp
  tokens.cpp)
# Nearly all of a module's compile time goes to torch::nn's headers, so they are parsed once.
set_target_properties(attnops_nn PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(attnops_nn PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_nn PRIVATE attnops::libtorch attnops::fmt attnops_warnings)

target_sources(attnops PRIVATE $<TARGET_OBJECTS:attnops_nn>)
