#include "nn/weights/packed_weights.h"

#include "nn/checks.h"
#include "nn/layers/linear.h"
#include "nn/parts.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kPackChecks("pack_weights");

/// Calls `visit` on each module in the tree that can have packed weights.
template <typename Module, typename Visit>
void for_each_packable(Module& module, const Visit& visit) {
  using Holder = std::conditional_t<std::is_const_v<Module>, const detail::HoldsPackedWeights,
                                    detail::HoldsPackedWeights>;
  if (auto* holder = dynamic_cast<Holder*>(&module)) {
    visit(*holder);
  }
  for (const auto& child : module.children()) {
    for_each_packable<Module>(*child, visit);
  }
}

}  // namespace

int64_t pack_weights(torch::nn::Module& module) {
  detail::check_tree(module);
  kPackChecks.require(!module.is_training(),
                      "the module must be in eval mode, got training mode: call eval() first");
  // First all, since ending one watch would move memory that a new one shares.
  detail::drop_packed_weights(module);
  for_each_packable(module, [](auto& holder) {
    holder.packed_weights = std::make_shared<detail::PackedWeights>();
    holder.pack_into(*holder.packed_weights);
  });
  return packed_bytes(module);
}

int64_t packed_bytes(const torch::nn::Module& module) {
  int64_t bytes = 0;
  for_each_packable(module, [&](const auto& holder) {
    bytes += holder.packed_weights ? holder.packed_weights->bytes() : 0;
  });
  return bytes;
}

namespace detail {

void drop_packed_weights(torch::nn::Module& module) {
  for_each_packable(module, [](auto& holder) { holder.packed_weights.reset(); });
}

void PackedWeights::add(const at::Tensor& weight, int64_t parts) {
  if (!weight.defined() || !is_plain_parameter(weight) || weight.dim() != 2 ||
      weight.numel() == 0) {
    return;
  }
  const auto watch = torch_internals::WriteWatch::of(weight);
  const cpu::Kernels* kernels = cpu::current_path().kernels;
  const int64_t rows = weight.size(0) / parts;
  for (int64_t part = 0; watch && part < parts; ++part) {
    const int64_t start = part * rows * weight.size(1);
    copies_.push_back(std::make_shared<PackedRows>(PackedRows{
        watch, weight.storage_offset() + start, kernels,
        kernels->pack_matrix(weight.const_data_ptr<float>() + start, rows, weight.size(1))}));
  }
}

std::pair<std::shared_ptr<const PackedRows>, core::Range> PackedWeights::find(
    const at::Tensor& weight, core::Range rows) {
  const std::scoped_lock lock(mutex_);
  copies_.remove_if([](const auto& copy) { return copy->weight->saw_a_write(); });
  const int64_t inputs = weight.size(1);
  for (const auto& copy : copies_) {
    const int64_t offset = weight.storage_offset() - copy->storage_offset;
    if (copy->weight->is_watching(weight) && inputs == copy->matrix.inputs &&
        offset % inputs == 0) {
      const core::Range place{offset / inputs + rows.begin, offset / inputs + rows.end};
      if (place.begin >= 0 && place.end <= copy->matrix.outputs) {
        return {copy, place};
      }
    }
  }
  return {};
}

int64_t PackedWeights::bytes() {
  const std::scoped_lock lock(mutex_);
  int64_t total = 0;
  for (const auto& copy : copies_) {
    total += copy->weight->saw_a_write() ? 0 : copy->matrix.bytes;
  }
  return total;
}

}  // namespace detail
}  // namespace attnops::nn
