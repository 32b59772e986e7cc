# Sets attnops_has_distributed, and torch_distributed_definitions to LibTorch's own USE_C10D_ macros.

option(ATTNOPS_DISTRIBUTED "Build ring attention, if LibTorch has distributed support" ON)

file(READ ${torch_root}/share/cmake/Caffe2/Caffe2Targets.cmake torch_targets)
string(REGEX MATCHALL "USE_DISTRIBUTED|USE_C10D_[A-Z]+" torch_distributed_definitions "${torch_targets}")
set(attnops_has_distributed OFF)
if(ATTNOPS_DISTRIBUTED AND USE_DISTRIBUTED IN_LIST torch_distributed_definitions)
  set(attnops_has_distributed ON)
endif()
message(STATUS "Ring attention: ${attnops_has_distributed}")
