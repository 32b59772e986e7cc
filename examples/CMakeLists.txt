find_package(CLI11 2.1 CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
set(ATTNOPS_DICTIONARY "" CACHE FILEPATH "cmudict.dict, which `seq2seq train` reads by default")

# The examples' parts that need no LibTorch.
add_library(examples_text STATIC
  classifier/digits.cpp
  common/heat_map.cpp
  common/progress.cpp
  common/text.cpp
  common/vocabulary.cpp
  graph/fields.cpp
  graph/molecules.cpp
  graph/network.cpp
  seq2seq/bleu.cpp
  seq2seq/corpus.cpp
  seq2seq/error_rates.cpp
  seq2seq/seal.cpp
  tagger/baseline.cpp
  tagger/conllu.cpp
  vision/gaze.cpp
  vision/idx.cpp)
target_include_directories(examples_text PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(examples_text PUBLIC program_io attnops::fmt attnops_warnings PRIVATE ZLIB::ZLIB)
target_compile_options(examples_text PRIVATE -O1)

add_library(examples_common STATIC
  common/batches.cpp common/decoding.cpp common/program.cpp common/replicas.cpp common/training.cpp)
target_link_libraries(examples_common PUBLIC
  examples_text attnops::attnops attnops_torch_devices CLI11::CLI11)
add_subdirectory(distributed)

add_executable(seq2seq
  seq2seq/decode.cpp
  seq2seq/main.cpp
  seq2seq/model.cpp
  seq2seq/model_file.cpp
  seq2seq/report.cpp
  seq2seq/train.cpp
  seq2seq/validation.cpp)
if(ATTNOPS_TORCHSCRIPT)
  target_sources(seq2seq PRIVATE seq2seq/export.cpp)
else()
  target_sources(seq2seq PRIVATE seq2seq/no_export.cpp)
endif()
if(SentencePiece_FOUND)
  target_sources(seq2seq PRIVATE seq2seq/subwords.cpp)
  target_link_libraries(seq2seq PRIVATE SentencePiece::SentencePiece)
else()
  target_sources(seq2seq PRIVATE seq2seq/no_subwords.cpp)
endif()
target_compile_definitions(seq2seq PRIVATE ATTNOPS_DICTIONARY="${ATTNOPS_DICTIONARY}")
target_link_libraries(seq2seq PRIVATE examples_distributed)
add_executable(tagger tagger/main.cpp)
add_executable(classifier classifier/main.cpp)
add_executable(vision vision/main.cpp vision/model.cpp)
add_executable(graph graph/label_molecules.cpp graph/label_nodes.cpp graph/main.cpp)
foreach(program seq2seq tagger classifier vision graph)
  target_link_libraries(${program} PRIVATE examples_common)
endforeach()

foreach(program run_aoti run_torchscript)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE
    attnops::attnops attnops_torch_devices attnops_warnings program_io CLI11::CLI11)
endforeach()
# A package names libtorch.so but has no path to it, so the program has to have loaded it.
target_link_libraries(run_aoti PRIVATE ${torch_library_dir}/libtorch${CMAKE_SHARED_LIBRARY_SUFFIX})
attnops_elf_link_options(run_aoti PRIVATE --allow-shlib-undefined)

set_target_properties(examples_text examples_common seq2seq vision graph PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
foreach(target examples_common seq2seq tagger classifier vision graph run_aoti run_torchscript)
  attnops_compile_as_client(${target})
endforeach()

include(Pretrained.cmake)
