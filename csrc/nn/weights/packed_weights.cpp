#include "nn/weights/packed_weights.h"

#include "attnops/layers.h"
#include "nn/checks.h"
#include "nn/parts.h"
#include "ops/layers/packed_weight.h"
#include "ops/layers/plain_floats.h"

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

std::string name_within(const torch::nn::Module& module, const at::Tensor& weight) {
  for (const auto& parameter : module.named_parameters()) {
    if (parameter.value().is_same(weight)) {
      return parameter.key();
    }
  }
  return c10::str("a weight of shape ", weight.sizes());
}

}  // namespace

int64_t pack_weights(torch::nn::Module& module, std::string_view precision) {
  kPackChecks.require(ops::layers::precision_named(precision).has_value(),
                      R"(precision must be "float32", "bfloat16" or "int8", got ")", precision,
                      '"');
  detail::check_tree(module);
  kPackChecks.require(!module.is_training(),
                      "the module must be in eval mode, got training mode: call eval() first");
  // First all, so that the old copies and the new ones are never held together.
  detail::drop_packed_weights(module);
  try {
    for_each_packable(module, [&](auto& holder) {
      holder.packed_weights = std::make_shared<detail::PackedWeights>(module, precision);
      holder.pack_into(*holder.packed_weights);
    });
  } catch (...) {
    detail::drop_packed_weights(module);
    throw;
  }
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

void PackedWeights::add(const at::Tensor& weight, bool is_gated) {
  if (!weight.defined()) {
    return;
  }
  try {
    copies_.push_back(pack_weight(weight, precision, is_gated));
  } catch (const c10::Error& error) {
    kPackChecks.require(false, "cannot pack ", name_within(*root_, weight), ": ", error.msg());
  }
}

at::Tensor PackedWeights::find(const at::Tensor& weight) const {
  if (ops::layers::are_plain_floats(weight)) {
    for (const at::Tensor& packed : copies_) {
      if (const auto copy = ops::layers::PackedWeight::of(packed);
          copy && copy->first_row_of(weight)) {
        return packed;
      }
    }
  }
  return {};
}

int64_t PackedWeights::bytes() const {
  int64_t total = 0;
  for (const at::Tensor& packed : copies_) {
    total += packed_size(packed);
  }
  return total;
}

}  // namespace detail
}  // namespace attnops::nn
