add_library(attnops_nn OBJECT
  ../torch_internals/random_fills.cpp
  checks.cpp
  generation/cache.cpp
  generation/continued_search.cpp
  generation/next_tokens.cpp
  generation/ragged_rows.cpp
  generation/ragged_step.cpp
  generation/search.cpp
  generation/search_options.cpp
  generation/token_model.cpp
  generation/token_rules.cpp
  layers/adapters.cpp
  layers/cached_attention.cpp
  layers/decoder_layer.cpp
  layers/dropout.cpp
  layers/encoder_layer.cpp
  layers/flex_options.cpp
  layers/graph_attention.cpp
  layers/layer_blocks.cpp
  layers/linear.cpp
  layers/multihead_attention.cpp
  layers/neighborhood_attention.cpp
  layers/norm.cpp
  layers/option_checks.cpp
  layers/position_embedding.cpp
  layers/positions.cpp
  layers/printing.cpp
  networks/decoder.cpp
  networks/encoder.cpp
  networks/encoder_decoder.cpp
  networks/language_model.cpp
  networks/real_tokens.cpp
  networks/recurrent_encoder_decoder.cpp
  networks/token_encoder.cpp
  networks/tokens.cpp
  parts.cpp
  training/adamw.cpp
  training/lora.cpp
  training/output_loss.cpp
  training/recompute.cpp
  weights/fingerprint.cpp
  weights/left_out_weights.cpp
  weights/loading.cpp
  weights/packed_weights.cpp
  weights/running_parameters.cpp
  weights/state_dict.cpp
  weights/storable.cpp)
find_package(nlohmann_json 3.10 CONFIG QUIET)
if(nlohmann_json_FOUND)
  target_sources(attnops_nn PRIVATE weights/safetensors.cpp)
  target_link_libraries(attnops_nn PRIVATE nlohmann_json::nlohmann_json)
else()
  message(STATUS "read_state_dict will refuse safetensors files: they need nlohmann_json")
  target_sources(attnops_nn PRIVATE weights/no_safetensors.cpp)
endif()
# Nearly all of a module's compile time goes to torch::nn's headers, so they are parsed once.
set_target_properties(attnops_nn PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(attnops_nn PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/csrc)
target_compile_options(attnops_nn PRIVATE $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O2>)
target_link_libraries(attnops_nn PRIVATE attnops::libtorch attnops::fmt attnops_warnings)

target_sources(attnops PRIVATE $<TARGET_OBJECTS:attnops_nn>)
