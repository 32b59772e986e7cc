#pragma once

#include <torch/library.h>

#include "ops/sequence/declarations.h"

// What the kernels that stand in for PyTorch's have in common.
namespace attnops::switching {

namespace sequence = ops::sequence;

/// Where a call goes: to attnops, or on to PyTorch for a reason in docs/reference/switch.md.
enum class Route : uint8_t { Taken, Pinned, Cuda, Traced, Checkpointed, Unsupported };

void count(Route route);

bool takes_cuda();

/// Whether sdpa_kernel has ruled out a back end that the device could use.
bool is_pinned(bool is_cuda);

/// Whether both attnops and PyTorch accept the call, and mean the same by it.
bool is_covered(const sequence::Call& call);

/// A view of a mask in which each expanded axis has size 1.
inline at::Tensor without_repeats(at::Tensor mask) {
  for (int64_t axis = 0; axis < mask.dim(); ++axis) {
    mask = mask.stride(axis) == 0 ? mask.narrow(axis, 0, 1) : mask;
  }
  return mask;
}

// Each kernel has no state. The dispatcher swaps kernels without a lock, so a thread that calls
// meanwhile may pair one's function with another's state.
//
// Each takes only a dispatch key that PyTorch's own kernel has. Python caches which keys have a
// kernel, and C++ cannot clear that: a key that we added would be called after it was gone.
void register_sdpa(torch::Library& library);
void register_fused_cpu(torch::Library& library);
void register_multihead(torch::Library& library);

}  // namespace attnops::switching
