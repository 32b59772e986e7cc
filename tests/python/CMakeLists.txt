set(topics autograd compile cuda native opcheck runtime safetensors schemas subclasses
  torchscript transforms weights)
if(ATTNOPS_BUILD_EXAMPLES)
  list(APPEND topics examples graph_example seq2seq vision)
endif()
foreach(topic IN LISTS topics)
  add_pytest(python ${topic} "${python_environment}")
endforeach()

add_test(NAME python.gpu_bench_rehearsal
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/benchmarks/python/gpu_bench.py $<TARGET_FILE:attnops>
          --rehearse)
set_tests_properties(python.gpu_bench_rehearsal PROPERTIES
  LABELS python ENVIRONMENT "${python_environment}")
