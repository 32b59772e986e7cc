set(package_environment ${python_environment}
  PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/python:${PROJECT_SOURCE_DIR}/benchmarks
  ATTNOPS_BUILD_DIR=${PROJECT_BINARY_DIR})

set(topics convert docs functions import install multihead_attention onnx_suite opinfo_suite
  transformers)
if(ATTNOPS_BUILD_EXAMPLES)
  list(APPEND topics deployment)
endif()
if(TARGET translate)
  list(APPEND topics pretrained translate)
else()
  add_skipped_test(package.translate "needs the translate example")
endif()
foreach(topic IN LISTS topics)
  add_pytest(package ${topic} "${package_environment}")
endforeach()
