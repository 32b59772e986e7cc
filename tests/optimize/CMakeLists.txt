# attnops.optimize, on plain modules and on the models of other libraries.
add_python_tests(optimize WITH_PACKAGE architectures libraries modules)
