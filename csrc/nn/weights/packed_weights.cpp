#include "nn/weights/packed_weights.h"

#include <algorithm>

#include "attnops/layers.h"
#include "nn/parts.h"
#include "nn/weights/left_out_weights.h"
#include "ops/layers/packed_weight.h"
#include "ops/layers/plain_floats.h"

namespace attnops::nn {
namespace {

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

void restore_own(const detail::HoldsPackedWeights& holder) {
  if (holder.packed_weights && holder.packed_weights->left_out) {
    holder.packed_weights->left_out->restore();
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
  constexpr detail::Checks kChecks("pack_weights");
  detail::check_precision(kChecks, precision);
  detail::check_tree(module);
  kChecks.require(!module.is_training(),
                  "the module must be in eval mode, got training mode: call eval() first");
  // First all, so that the old copies and the new ones are never held together.
  detail::drop_packed_weights(module);
  detail::pack_parts(kChecks, module, precision, [&](const detail::Matrix& matrix) {
    return pack_weight(matrix.weight, precision, matrix.is_gated);
  });
  return packed_bytes(module);
}

int64_t packed_bytes(const torch::nn::Module& module) {
  int64_t bytes = 0;
  for_each_packable(module, [&](const auto& holder) {
    if (holder.packed_weights) {
      for (const at::Tensor& packed : holder.packed_weights->copies) {
        bytes += packed_size(packed);
      }
    }
  });
  return bytes;
}

void restore_weights(const torch::nn::Module& module) {
  for_each_packable(module, restore_own);
}

namespace detail {

void HoldsPackedWeights::unpack() {
  restore_own(*this);
  packed_weights.reset();
}

void HoldsPackedWeights::unpack_to_move(std::optional<at::Device> device,
                                        std::optional<at::ScalarType> dtype) {
  const auto moves = [&](const Matrix& matrix) {
    const at::Tensor& weight = matrix.weight;
    return weight.defined() && (device.value_or(weight.device()) != weight.device() ||
                                dtype.value_or(weight.scalar_type()) != weight.scalar_type());
  };
  if (packed_weights && std::ranges::any_of(matrices(), moves)) {
    unpack();
  }
}

at::Tensor PackedWeights::find(const at::Tensor& weight) const {
  if (ops::layers::are_plain_floats(weight)) {
    for (const at::Tensor& packed : copies) {
      if (const auto copy = ops::layers::PackedWeight::of(packed);
          copy && copy->first_row_of(weight)) {
        return packed;
      }
    }
  }
  return {};
}

std::vector<HoldsPackedWeights*> packable_parts(torch::nn::Module& module) {
  std::vector<HoldsPackedWeights*> parts;
  for_each_packable(module, [&](HoldsPackedWeights& part) { parts.push_back(&part); });
  return parts;
}

void check_precision(const Checks& checks, std::string_view precision) {
  checks.require(ops::layers::precision_named(precision).has_value(),
                 R"(precision must be "float32", "bfloat16" or "int8", got ")", precision, '"');
}

void pack_part(HoldsPackedWeights& part, std::string_view precision, const Pack& pack) {
  auto packed = std::make_shared<PackedWeights>();
  packed->precision = precision;
  for (const Matrix& matrix : part.matrices()) {
    if (matrix.weight.defined()) {
      packed->copies.push_back(pack(matrix));
    }
  }
  part.packed_weights = std::move(packed);
}

void pack_parts(const Checks& checks, torch::nn::Module& module, std::string_view precision,
                const Pack& pack) {
  const auto naming_faults = [&](const Matrix& matrix) {
    try {
      return pack(matrix);
    } catch (const c10::Error& error) {
      checks.require(false, "cannot pack ", name_within(module, matrix.weight), ": ", error.msg());
      throw;
    }
  };
  try {
    for_each_packable(module, [&](auto& part) { pack_part(part, precision, naming_faults); });
  } catch (...) {
    drop_packed_weights(module);
    throw;
  }
}

void drop_packed_weights(torch::nn::Module& module) {
  for_each_packable(module, [](auto& holder) { holder.unpack(); });
}

}  // namespace detail
}  // namespace attnops::nn
