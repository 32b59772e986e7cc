# Builds csrc/cpu/kernels once per instruction set, and links those builds into programs.

cmake_path(SET attnops_cpu_dir NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../csrc/cpu)
set(attnops_schedule_sources ${attnops_cpu_dir}/cells.cpp ${attnops_cpu_dir}/patches.cpp
  ${attnops_cpu_dir}/schedule.cpp)
# These read what an archive holds, so they are built beside the kernels, and sanitized with them.
set(attnops_program_sources derivative graph lowering source)
list(TRANSFORM attnops_program_sources REPLACE ".+" "${attnops_cpu_dir}/../program/\\0.cpp")
set(attnops_sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
# Inside a project that has no build type, the kernels would be slower than native.
set(attnops_default_optimization $<$<CONFIG:>:-O3>)

# The object library NAME: the kernels in namespace ISA, on vectors of VECTOR_BYTES.
function(attnops_add_isa name isa vector_bytes)
  set(sources backward entry_points forward merge weights engines/packed_products
    engines/streaming_products graph/graph_backward graph/graph_forward layers/dropout layers/linear
    layers/normalize layers/pack programs/instructions programs/interpreter programs/program_tiles
    programs/survey scores/additive_scorer scores/dot_scorer tiles/logit_tiles vectors/transfer)
  if(NOT isa STREQUAL portable)
    list(APPEND sources engines/int8_products)
  endif()
  if(isa MATCHES "avx512|neon")
    list(APPEND sources engines/bfloat16_pair_products engines/streaming_pair_products
      layers/pair_strips)
  endif()
  if(isa STREQUAL avx512)
    list(APPEND sources engines/amx_products)
  endif()
  list(TRANSFORM sources REPLACE ".+" "${attnops_cpu_dir}/kernels/\\0.cpp")
  add_library(${name} OBJECT ${sources})
  target_include_directories(${name} PRIVATE ${attnops_cpu_dir}/..)
  target_link_libraries(${name} PRIVATE attnops_warnings)
  target_compile_definitions(${name} PRIVATE ATTNOPS_ISA=${isa} ATTNOPS_VECTOR_BYTES=${vector_bytes})
  target_compile_options(${name} PRIVATE ${attnops_default_optimization})
  # Without contraction, a formula rounds the same wherever it is inlined.
  target_compile_options(${name} PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math ${ARGN})
endfunction()

# Sets OUT to the object libraries of one variant, narrowest instruction set first. The sanitized
# variant has the AVX-512 kernels in baseline instructions, so that any x86 CPU can test them.
function(attnops_kernel_libraries out sanitized)
  set(prefix attnops_cpu)
  set(flags)
  set(avx512_flags -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mf16c)
  if(sanitized)
    set(prefix attnops_cpu_sanitized)
    set(flags ${attnops_sanitizers} -O1 -g1 -fno-omit-frame-pointer)
    set(avx512_flags -Wno-psabi)
  endif()
  set(libraries ${prefix}_common ${prefix}_portable)
  if(attnops_cpu STREQUAL x86)
    list(APPEND libraries ${prefix}_avx2 ${prefix}_avx512)
    # Sanitized kernels are slow to compile, and the widest have all that the others share.
    if(sanitized AND NOT ATTNOPS_FULL_TESTS)
      list(TRANSFORM libraries REPLACE "_sanitized_(portable|avx2)" "_\\1")
    endif()
  elseif(attnops_cpu STREQUAL arm)
    list(APPEND libraries ${prefix}_neon)
  endif()
  set(${out} ${libraries} PARENT_SCOPE)
  if(TARGET ${prefix}_common)
    return()
  endif()

  add_library(${prefix}_common OBJECT
    ${attnops_cpu_dir}/edge_groups.cpp ${attnops_cpu_dir}/execute.cpp ${attnops_cpu_dir}/paths.cpp
    ${attnops_cpu_dir}/weight_memory.cpp ${attnops_schedule_sources} ${attnops_program_sources})
  target_include_directories(${prefix}_common PRIVATE ${attnops_cpu_dir}/..)
  target_link_libraries(${prefix}_common PRIVATE attnops_warnings)
  target_compile_options(${prefix}_common PRIVATE ${attnops_default_optimization} ${flags})
  if(${prefix}_portable IN_LIST libraries)
    attnops_add_isa(${prefix}_portable portable 16 ${flags})
  endif()
  if(${prefix}_avx2 IN_LIST libraries)
    attnops_add_isa(${prefix}_avx2 avx2 32 ${flags} -mavx2 -mfma -mf16c)
  endif()
  if(${prefix}_avx512 IN_LIST libraries)
    attnops_add_isa(${prefix}_avx512 avx512 64 ${flags} ${avx512_flags})
  endif()
  set(pair_sources ${attnops_cpu_dir}/kernels/engines/bfloat16_pair_products.cpp
    ${attnops_cpu_dir}/kernels/engines/streaming_pair_products.cpp
    ${attnops_cpu_dir}/kernels/layers/pair_strips.cpp)
  set(int8_source ${attnops_cpu_dir}/kernels/engines/int8_products.cpp)
  if(${prefix}_neon IN_LIST libraries)
    # GCC would move loads ahead before it assigns registers, and then spill the product's sums.
    attnops_add_isa(${prefix}_neon neon 16 ${flags} -DATTNOPS_NEON
      $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
    # Clang's flag adds a feature to the target's CPU, which on a Mac has more than Armv8.2.
    set(with -march=armv8.2-a)
    if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
      set(with "-Xclang;-target-feature;-Xclang;")
    endif()
    set_source_files_properties(${pair_sources} PROPERTIES COMPILE_OPTIONS "${with}+bf16")
    set_source_files_properties(${int8_source} PROPERTIES COMPILE_OPTIONS "${with}+i8mm")
  elseif(sanitized)
    target_compile_definitions(${prefix}_common PRIVATE ATTNOPS_EMULATE_AVX512)
  else()
    set(is_avx2 $<STREQUAL:$<TARGET_PROPERTY:NAME>,attnops_cpu_avx2>)
    set(is_avx512 $<STREQUAL:$<TARGET_PROPERTY:NAME>,attnops_cpu_avx512>)
    set_source_files_properties(${pair_sources} ${attnops_cpu_dir}/kernels/engines/amx_products.cpp
      PROPERTIES COMPILE_OPTIONS $<${is_avx512}:-mavx512bf16>)
    set_source_files_properties(${int8_source} PROPERTIES
      COMPILE_OPTIONS "$<${is_avx2}:-mavxvnni>;$<${is_avx512}:-mavx512vnni>")
  endif()
endfunction()

# Puts the operators and the kernels into TARGET. With SANITIZED, the kernels get ASan and UBSan.
#
# The order matters. Builds for different instruction sets share inline functions such as
# std::vector's, and the linker keeps the first copy, which has to be the one that runs anywhere.
function(attnops_link_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 arg SANITIZED "" "")
  attnops_kernel_libraries(libraries ${arg_SANITIZED})
  target_link_libraries(${target} PRIVATE attnops_ops)
  foreach(library IN LISTS libraries)
    target_link_libraries(${target} PRIVATE $<TARGET_OBJECTS:${library}>)
    add_dependencies(${target} ${library})
  endforeach()
  if(arg_SANITIZED)
    target_link_options(${target} PRIVATE ${attnops_sanitizers})
  endif()
endfunction()
