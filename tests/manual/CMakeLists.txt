add_python_tests(manual WITH_PACKAGE docs)
