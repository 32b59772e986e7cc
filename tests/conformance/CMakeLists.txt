# Agreement with definitions of attention that others wrote: PyTorch's and ONNX's.
add_python_tests(conformance native WITH_PACKAGE onnx_suite opinfo_suite)
