# The models of the transformers package, on attnops.
add_python_tests(hugging_face WITH_PACKAGE architectures packed_batches transformers)
