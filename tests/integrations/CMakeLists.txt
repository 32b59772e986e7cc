# Other libraries: PyTorch Geometric, ONNX export, PEFT and the FLOP counter.
add_python_tests(integrations WITH_PACKAGE geometric private tools)
