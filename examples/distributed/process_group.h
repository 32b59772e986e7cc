#pragma once

#include <chrono>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace examples {

/// The group of all the ranks that torchrun started: on NCCL for a GPU, where the build has it, and
/// else on Gloo. A wait for another rank that lasts longer than `timeout` is an error.
c10::intrusive_ptr<c10d::ProcessGroup> join_torchrun_group(at::Device device,
                                                           std::chrono::milliseconds timeout);

}  // namespace examples
