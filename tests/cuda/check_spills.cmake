# Fails if a tensor-core kernel for head size 64 or 128 uses local memory on sm_90, where spills go.
execute_process(COMMAND ${CUOBJDUMP} --dump-resource-usage --gpu-architecture sm_90 ${LIBRARY}
  OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "Function [^\n]*(TensorCore|Tf32)Engine[^\n]*Li(64|128)EXtl[^\n]*\n[^\n]*"
  kernels "${text}")
foreach(kernel IN LISTS kernels)
  if(NOT kernel MATCHES " STACK:0 .* LOCAL:0 ")
    message(FATAL_ERROR "A kernel spills: ${kernel}")
  endif()
endforeach()
# For two head sizes, six kernels in 16 bits and five in TF32. Grids add four.
list(LENGTH kernels checked)
if(checked LESS 26)
  message(FATAL_ERROR "Found ${checked} kernels in ${LIBRARY}, and expected at least 26.")
endif()
message(STATUS "${checked} kernels have no spills")
