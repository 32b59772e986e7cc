add_library(attnops_torchscript OBJECT
  attention_script.cpp
  language_model_script.cpp
  padding_script.cpp
  recurrent_script.cpp
  script_builder.cpp
  search_script.cpp
  stack_script.cpp
  token_encoder_script.cpp
  transformer_script.cpp)
set_target_properties(attnops_torchscript PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(attnops_torchscript PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(attnops_torchscript PRIVATE attnops::libtorch attnops::fmt attnops_warnings)
# This code only hands source text to LibTorch's compiler.
target_compile_options(attnops_torchscript PRIVATE -O0)

target_sources(attnops PRIVATE $<TARGET_OBJECTS:attnops_torchscript>)
