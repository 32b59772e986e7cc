set(python_environment
  ${attnops_test_environment}
  ATTNOPS_LIBRARY=$<TARGET_FILE:attnops>
  ATTNOPS_PROGRAMS=$<TARGET_FILE_DIR:attnops_train_saved_model>
  TORCHINDUCTOR_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/inductor
  PYTHONDONTWRITEBYTECODE=1)

set(topics autograd compile cuda docs native opcheck runtime schemas torchscript weights)
if(ATTNOPS_BUILD_EXAMPLES)
  list(APPEND topics examples seq2seq)
endif()
foreach(topic IN LISTS topics)
  add_test(NAME python.${topic}
    COMMAND ${Python_EXECUTABLE} -m pytest -q -rs -p no:cacheprovider
            ${CMAKE_CURRENT_SOURCE_DIR}/test_${topic}.py)
  set_tests_properties(python.${topic} PROPERTIES LABELS python ENVIRONMENT "${python_environment}")
endforeach()
set_tests_properties(python.cuda PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in")

add_test(NAME python.gpu_bench_rehearsal
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/benchmarks/gpu_bench.py $<TARGET_FILE:attnops>
          --rehearse)
set_tests_properties(python.gpu_bench_rehearsal PROPERTIES
  LABELS python ENVIRONMENT "${python_environment}")
