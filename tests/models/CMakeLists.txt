# attnops::models, beside transformers and the tokenizers package, which run these two programs.

attnops_add_client(attnops_tokenize tokenize.cpp)
target_link_libraries(attnops_tokenize PRIVATE attnops::models nlohmann_json::nlohmann_json)
attnops_add_client(attnops_run_model run_model.cpp)
target_link_libraries(attnops_run_model PRIVATE attnops::models nlohmann_json::nlohmann_json)
target_compile_definitions(attnops_run_model PRIVATE ATTNOPS_HAS_EXPORT=$<BOOL:${ATTNOPS_TORCHSCRIPT}>)

add_python_tests(models WITH_PACKAGE families real_models real_tokenizers saving search tokenizers)
