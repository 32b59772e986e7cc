# Models that Python saved, in C++ programs.

# test_torchscript.py saves the files that this is run on.
attnops_add_client(attnops_train_saved_model train_saved_model.cpp)
add_python_tests(deployment archive_search torchscript)
if(ATTNOPS_BUILD_EXAMPLES)
  add_python_tests(deployment WITH_PACKAGE saved_models)
endif()
