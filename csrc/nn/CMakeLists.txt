add_library(attnops_nn OBJECT
  checks.cpp
  decoder.cpp
  decoder_layer.cpp
  encoder.cpp
  encoder_decoder.cpp
  encoder_layer.cpp
  layer_blocks.cpp
  multihead_attention.cpp
  positions.cpp)
# Nearly all of a module's compile time goes to torch::nn's headers, so they are parsed once.
set_target_properties(attnops_nn PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(attnops_nn PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_nn PRIVATE attnops::libtorch attnops_warnings)

target_sources(attnops PRIVATE $<TARGET_OBJECTS:attnops_nn>)
