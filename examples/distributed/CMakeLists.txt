# examples_distributed: joins the ranks that torchrun started, where LibTorch can.

if(NOT attnops_has_distributed OR NOT USE_C10D_GLOO IN_LIST torch_distributed_definitions)
  add_library(examples_distributed STATIC no_replicas.cpp)
  target_link_libraries(examples_distributed PUBLIC examples_common)
  return()
endif()

add_library(examples_distributed STATIC join_replicas.cpp process_group.cpp)
target_link_libraries(examples_distributed PUBLIC examples_common)
set_target_properties(examples_distributed PROPERTIES UNITY_BUILD ON)
attnops_compile_as_client(examples_distributed)
target_compile_definitions(examples_distributed PRIVATE USE_C10D_GLOO)
foreach(header algorithm common/error context rendezvous/store transport/device)
  file(CONFIGURE OUTPUT include/gloo/${header}.h CONTENT "#include \"distributed/gloo_names.h\"\n")
endforeach()
target_include_directories(examples_distributed PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)

# The size of NCCL's options depends on its version, so only the header beside PyTorch will do.
set(nccl_include_dir ${torch_root}/../nvidia/nccl/include)
if(attnops_has_cuda AND USE_C10D_NCCL IN_LIST torch_distributed_definitions
   AND EXISTS ${nccl_include_dir}/nccl.h)
  target_compile_definitions(examples_distributed PRIVATE USE_C10D_NCCL)
  target_include_directories(examples_distributed SYSTEM BEFORE PRIVATE ${nccl_include_dir})
  target_link_libraries(examples_distributed PRIVATE attnops::libtorch_cuda)
endif()
