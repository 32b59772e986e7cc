#include "distributed/process_group.h"

#include <c10/util/env.h>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "common/torchrun.h"

// PyTorch 2.16 ships only its second NCCL back end.
#if defined(USE_C10D_NCCL) && __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::ProcessGroupNCCL;
#elif defined(USE_C10D_NCCL)
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::nccl2::ProcessGroupNCCL;
#endif

namespace examples {
namespace {

using c10d::ProcessGroup;

c10::intrusive_ptr<c10d::Store> join_store(int rank, int size, std::chrono::milliseconds timeout) {
  const std::optional<std::string> host = c10::utils::get_env("MASTER_ADDR");
  TORCH_CHECK(host, "MASTER_ADDR must be set, as torchrun sets it");
  c10d::TCPStoreOptions options;
  options.port = torchrun_number("MASTER_PORT", 1, UINT16_MAX);
  options.isServer = rank == 0 && c10::utils::get_env("TORCHELASTIC_USE_AGENT_STORE") != "True";
  options.numWorkers = size;
  options.timeout = timeout;
  // torchrun's own store outlives a restart, with the dead ranks' addresses in it.
  return c10::make_intrusive<c10d::PrefixStore>(
      "attempt" + c10::utils::get_env("TORCHELASTIC_RESTART_COUNT").value_or(""),
      c10::make_intrusive<c10d::TCPStore>(*host, options));
}

}  // namespace

c10::intrusive_ptr<ProcessGroup> join_torchrun_group(at::Device device,
                                                     std::chrono::milliseconds timeout) {
  const int size = torchrun_number("WORLD_SIZE", 1, INT_MAX);
  const int rank = torchrun_number("RANK", 0, size - 1);
  const auto store = join_store(rank, size, timeout);
  auto group = c10::make_intrusive<ProcessGroup>(store, rank, size);
  const auto use = [&](ProcessGroup::BackendType type, c10::intrusive_ptr<c10d::Backend> backend) {
    group->setBackend(device.type(), type, std::move(backend));
    group->setDefaultBackend(type);
    return group;
  };
#ifdef USE_C10D_NCCL
  if (device.is_cuda()) {
    // The second back end connects when it is bound to a device.
    group->setBoundDeviceId(device);
    const auto options = NcclBackend::Options::create();
    options->timeout = timeout;
    return use(ProcessGroup::NCCL, c10::make_intrusive<NcclBackend>(store, rank, size, options));
  }
#endif
  return use(ProcessGroup::GLOO,
             c10::make_intrusive<c10d::ProcessGroupGloo>(
                 store, rank, size, c10d::ProcessGroupGloo::Options::create_default(timeout)));
}

}  // namespace examples
