add_executable(attnops_model_bench main.cpp)
target_link_libraries(attnops_model_bench PRIVATE attnops_bench_common)
attnops_compile_as_client(attnops_model_bench)

add_executable(attnops_training_bench training.cpp)
target_link_libraries(attnops_training_bench PRIVATE attnops_bench_common)
attnops_compile_as_client(attnops_training_bench)

if(ATTNOPS_TORCHSCRIPT)
  add_executable(attnops_archive_bench archives.cpp)
  target_link_libraries(attnops_archive_bench PRIVATE attnops_bench_common)
  attnops_compile_as_client(attnops_archive_bench)
endif()

add_executable(plain_libtorch plain_libtorch.cpp)
target_link_libraries(plain_libtorch PRIVATE program_io CLI11::CLI11)
attnops_compile_as_client(plain_libtorch)

if(attnops_has_models AND TARGET examples_text)
  add_executable(attnops_precision_bench precisions.cpp)
  target_link_libraries(attnops_precision_bench PRIVATE attnops_bench_common examples_text attnops::models)
  attnops_compile_as_client(attnops_precision_bench)
endif()
