# Runs BENCH against each baseline, and checks the JSON that it writes to REPORT. Speed is not judged.
cmake_minimum_required(VERSION 3.25)

# run(<argument of cmake -E env> <the baseline that it selects> <arguments of BENCH>...) sets `report`
# and `table`.
function(run setting baseline)
  file(REMOVE ${REPORT})
  execute_process(
    COMMAND ${CMAKE_COMMAND} -E env ${setting} ${BENCH} ${ARGN} --seconds 0 --json ${REPORT}
    OUTPUT_VARIABLE table ECHO_OUTPUT_VARIABLE COMMAND_ERROR_IS_FATAL ANY)
  if(NOT table MATCHES "\nBaseline: ${baseline} ")
    message(SEND_ERROR "The table does not name the baseline '${baseline}'")
  endif()
  file(READ ${REPORT} report)
  expect("baseline" STREQUAL ${baseline})
  set(report "${report}" PARENT_SCOPE)
  set(table "${table}" PARENT_SCOPE)
endfunction()

# expect(<path of keys and indices> <operator of if()> <operand>). A missing field is fatal too.
function(expect path operator operand)
  string(JSON value GET "${report}" ${path})
  if(NOT value ${operator} "${operand}")
    message(SEND_ERROR "${path} is '${value}'; expected ${operator} ${operand}")
  endif()
endfunction()

run(--unset=ATTNOPS_BASELINE fair --shape 2,4,9,13,8 --causal --key-heads 2)
if(table MATCHES "target|MISSED| met")
  message(SEND_ERROR "The table shows targets, which nobody asked for")
endif()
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
  expect("${row};target_ratio" MATCHES "^$")
  expect("${row};met" MATCHES "^$")
  expect("${row};share_of_peak" GREATER 0)
  expect("${row};target_share_of_peak" MATCHES "^$")
  foreach(side ours native)
    expect("${row};${side};seconds" GREATER 0)
    # Null where the system cannot measure it.
    expect("${row};${side};peak_bytes" MATCHES "^[0-9.]*$")
    # Exactly zero would mean that the reference is not an independent float64 result.
    expect("${row};${side};error" GREATER 0)
    expect("${row};${side};error" LESS 1e-5)
  endforeach()
endforeach()

run(ATTNOPS_BASELINE=stock stock --case short --mode forward --time-only --targets)
if(NOT table MATCHES "[01] of 1 rows met their targets")
  message(SEND_ERROR "The table does not judge its row")
endif()
expect("rows;0;target_ratio" EQUAL 1)
expect("rows;0;met" MATCHES "^(ON|OFF)$")
expect("rows;0;target_share_of_peak" EQUAL 0.45)

run(--unset=ATTNOPS_BASELINE fair --sweep --draws 12 --seed 1)
expect("rows;11;case" STREQUAL draw-11)
expect("rows;11;ratio" GREATER 0)

# One head of 512 tokens has work for 8 threads, and one of 4 tokens for a single thread.
run(OMP_WAIT_POLICY=passive fair --scaling --threads 8 --shape 1,1,512,512,64 --mode train)
set(threads_used "rows;0;scaling;busiest_over_mean")
expect("${threads_used}" LESS 1.5)
expect("rows;0;scaling;serial_share" LESS 1)
run(OMP_WAIT_POLICY=passive fair --scaling --threads 8 --shape 1,1,4,4,8 --mode forward)
expect("${threads_used}" EQUAL 8)
expect("rows;0;scaling;serial_share" EQUAL 1)

execute_process(COMMAND ${CMAKE_COMMAND} -E env ATTNOPS_BASELINE=native ${BENCH} --quick
  RESULT_VARIABLE status ERROR_VARIABLE complaint)
if(status EQUAL 0 OR NOT complaint MATCHES "must be fair or stock, got 'native'")
  message(SEND_ERROR "An unknown baseline gave status ${status} and '${complaint}'")
endif()
