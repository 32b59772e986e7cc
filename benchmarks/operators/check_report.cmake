# Runs BENCH on a tiny shape, and checks the JSON that it writes to REPORT. Speed is not judged.
cmake_minimum_required(VERSION 3.25)

file(REMOVE ${REPORT})
execute_process(
  COMMAND ${BENCH} --shape 2,4,9,13,8 --causal --key-heads 2 --seconds 0 --json ${REPORT}
  COMMAND_ERROR_IS_FATAL ANY)
file(READ ${REPORT} report)

# expect(<path of keys and indices> <operator of if()> <operand>). A missing field is fatal too.
function(expect path operator operand)
  string(JSON value GET "${report}" ${path})
  if(NOT value ${operator} "${operand}")
    message(SEND_ERROR "${path} is '${value}'; expected ${operator} ${operand}")
  endif()
endfunction()

expect("cpu" MATCHES ".")
expect("threads" EQUAL 2)
expect("build_info" MATCHES "CPU path: ")
expect("peak_flops;float32" GREATER 0)
expect("rows;0;mode" STREQUAL forward)
expect("rows;1;mode" STREQUAL train)
foreach(row "rows;0" "rows;1")
  expect("${row};case" STREQUAL custom)
  expect("${row};shape;3" EQUAL 13)
  expect("${row};options;key_heads" EQUAL 2)
  expect("${row};dtype" STREQUAL float32)
  expect("${row};native_way" MATCHES "^(sdpa-gqa|plain)$")
  expect("${row};ratio" GREATER 0)
  expect("${row};target_ratio" EQUAL 1)
  expect("${row};met" MATCHES "^(ON|OFF)$")
  expect("${row};share_of_peak" GREATER 0)
  foreach(side ours native)
    expect("${row};${side};seconds" GREATER 0)
    # Null where the system cannot measure it.
    expect("${row};${side};peak_bytes" MATCHES "^[0-9.]*$")
    # Exactly zero would mean that the reference is not an independent float64 result.
    expect("${row};${side};error" GREATER 0)
    expect("${row};${side};error" LESS 1e-5)
  endforeach()
endforeach()
