# Fails if a tensor-core kernel for head size 64 or 128 uses local memory. REPORTS are ptxas -v's.
set(checked 0)
foreach(report IN LISTS REPORTS)
  file(READ ${report} text)
  string(REGEX MATCHALL "properties for [^\n]*TensorCoreEngine[^\n]*Li(64|128)EXtl[^\n]*\n[^\n]*"
    kernels "${text}")
  foreach(kernel IN LISTS kernels)
    if(NOT kernel MATCHES " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
      message(FATAL_ERROR "A kernel spills: ${kernel}")
    endif()
    math(EXPR checked "${checked} + 1")
  endforeach()
endforeach()
# Two dtypes, two head sizes and four kernels, for each architecture.
if(checked LESS 16)
  message(FATAL_ERROR "Found ${checked} kernels in ${REPORTS}, and expected at least 16.")
endif()
message(STATUS "${checked} kernels have no spills")
