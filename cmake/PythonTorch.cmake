# For a build by pip: points Torch_DIR at the PyTorch of the Python that runs pip.

execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import torch; print(torch.utils.cmake_prefix_path)"
  OUTPUT_VARIABLE python_torch_prefix OUTPUT_STRIP_TRAILING_WHITESPACE
  RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "attnops must be compiled against the PyTorch that will run it, and this "
    "build cannot import torch. Install PyTorch, then run:\n"
    "  pip install scikit-build-core cmake ninja && pip install --no-build-isolation <attnops>")
endif()
set(Torch_DIR ${python_torch_prefix}/Torch)
