# The operators under PyTorch's own features: autograd, compiling, transforms and kinds of tensor.
add_python_tests(pytorch autograd compile opcheck subclasses transforms
  WITH_PACKAGE absent_values jagged)
