#include "archive/bound_model.h"

#include <algorithm>

#include "nn/weights/fingerprint.h"
#include "ops/layers/packed_weight.h"
#include "torch_internals/dispatch.h"

namespace attnops::archive {
namespace {

bool is_same_view(const at::Tensor& first, const at::Tensor& second) {
  return first.is_alias_of(second) && first.dtype() == second.dtype() &&
         first.storage_offset() == second.storage_offset() && first.sizes() == second.sizes() &&
         first.strides() == second.strides();
}

}  // namespace

BoundModel::BoundModel(const Description& description, const Parameters& parameters)
    : model(build_unfilled(description)), aliases_(module_of(model).named_parameters()) {
  for (const auto& alias : aliases_) {
    TORCH_CHECK(parameters.contains(alias.key()), "attnops: the archive must have the parameter ",
                alias.key(), ", got none of that name");
    const at::Tensor parameter = parameters.at(alias.key());
    TORCH_CHECK(parameter.is_floating_point() && parameter.sizes() == alias->sizes(),
                "attnops: the archive's parameter ", alias.key(),
                " must be floating point, of shape ", alias->sizes(), ", got ",
                parameter.scalar_type(), " of shape ", parameter.sizes());
    alias->requires_grad_(false).set_data(parameter.detach());
  }
  // Later calls may be outside the caller's autocast.
  const torch_internals::WithoutAutocast for_later_calls;
  could_pack_ = torch_internals::is_untransformed_thread();
  pack_as_described(model, description, [&](const auto& matrix, std::string_view precision) {
    if (ops::layers::can_pack(matrix.weight)) {
      packed_.emplace_back(matrix.weight, nn::detail::fingerprint(matrix.weight));
    }
    return ops::layers::pack_unwatched(matrix.weight, matrix.weight, precision, matrix.is_gated);
  });
}

bool BoundModel::is_current(const Parameters& parameters) const {
  const auto is_bound = [&](const auto& alias) {
    const auto found = parameters.find(alias.key());
    return found != parameters.end() && is_same_view(found->value(), alias.value());
  };
  const auto is_unchanged = [](const auto& matrix) {
    return nn::detail::fingerprint(matrix.first) == matrix.second;
  };
  return could_pack_ && std::all_of(aliases_.begin(), aliases_.end(), is_bound) &&
         std::ranges::all_of(packed_, is_unchanged);
}

}  // namespace attnops::archive
