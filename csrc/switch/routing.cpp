#include "switch/routing.h"

#include <ATen/Context.h>

#include <atomic>

#include "attnops/activation.h"

namespace attnops {
namespace {

constexpr std::array kRouteNames = {"taken",  "pinned",       "cuda",
                                    "traced", "checkpointed", "unsupported"};
std::array<std::atomic<int64_t>, kRouteNames.size()> route_counts;

/// PyTorch adds the mask in place, so it must not be what broadcasts the scores.
bool mask_fits_query(const at::Tensor& mask, const at::Tensor& query) {
  bool fits = mask.dim() >= 2 && mask.dim() <= query.dim();
  for (int64_t axis = -2; fits && axis >= -mask.dim(); --axis) {
    fits = mask.size(axis) == 1 || mask.size(axis) == query.size(axis);
  }
  return fits;
}

}  // namespace

ActivationCounts activation_counts(bool reset) {
  ActivationCounts counts;
  for (size_t route = 0; route < route_counts.size(); ++route) {
    const int64_t calls = reset ? route_counts[route].exchange(0) : route_counts[route].load();
    if (static_cast<switching::Route>(route) == switching::Route::Taken) {
      counts.taken = calls;
    } else if (calls > 0) {
      counts.passed[kRouteNames[route]] = calls;
    }
  }
  return counts;
}

namespace switching {

void count(Route route) {
  route_counts.at(static_cast<size_t>(route)).fetch_add(1, std::memory_order_relaxed);
}

bool is_pinned(bool is_cuda) {
  // sdpa_kernel turns off all that it is not given, and nothing else turns off `overrideable`.
  const at::Context& context = at::globalContext();
  return !context.userEnabledFlashSDP() || !context.userEnabledMathSDP() ||
         !context.userEnabledOverrideableSDP() ||
         (is_cuda && (!context.userEnabledMemEfficientSDP() || !context.userEnabledCuDNNSDP()));
}

bool is_covered(const sequence::Call& call) {
  sequence::Call unseeded = call;
  unseeded.dropout_p = 0;
  try {
    sequence::Family::validate(unseeded);
  } catch (const c10::Error&) {
    return false;
  }
  // PyTorch has shapes of its own for empty inputs, and refuses narrow keys.
  return call.key.scalar_type() == call.query.scalar_type() && call.dropout_p >= 0 &&
         call.dropout_p <= 1 && call.query.numel() > 0 && call.key.numel() > 0 &&
         call.value.numel() > 0 &&
         (!call.attn_mask.defined() || mask_fits_query(call.attn_mask, call.query));
}

}  // namespace switching
}  // namespace attnops
