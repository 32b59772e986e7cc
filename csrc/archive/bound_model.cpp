#include "archive/bound_model.h"

#include <algorithm>
#include <map>

#include "torch_internals/dispatch.h"
#include "torch_internals/memory.h"
#include "torch_internals/write_watch.h"

namespace attnops::archive {
namespace {

bool is_same_view(const at::Tensor& first, const at::Tensor& second) {
  return first.is_alias_of(second) && first.dtype() == second.dtype() &&
         first.storage_offset() == second.storage_offset() && first.sizes() == second.sizes() &&
         first.strides() == second.strides();
}

/// The matrices whose memory something else may hold the address of, as an array of NumPy's does
/// through a tensor of its own. Packing would miss a write through that, and move the memory under
/// it.
std::set<std::string> exposed_matrices(const Parameters& parameters) {
  std::map<const void*, std::set<const void*>> tensors_of_storage;
  const auto may_be_packed = [](const at::Tensor& tensor) {
    return torch_internals::is_plain_cpu_tensor(tensor) && tensor.dim() == 2 &&
           tensor.scalar_type() == at::kFloat;
  };
  for (const auto& entry : parameters) {
    if (const at::Tensor& tensor = entry.value(); torch_internals::is_plain_cpu_tensor(tensor)) {
      tensors_of_storage[tensor.storage().data()].insert(torch_internals::identity_of(tensor));
    }
  }
  std::set<std::string> names;
  for (const auto& entry : parameters) {
    const at::Tensor& tensor = entry.value();
    if (may_be_packed(tensor) &&
        (tensor.storage().use_count() > tensors_of_storage[tensor.storage().data()].size() ||
         !torch_internals::WriteWatch::can_watch(tensor))) {
      names.insert(entry.key());
    }
  }
  return names;
}

}  // namespace

BoundModel::BoundModel(const Description& description, const Parameters& parameters)
    : model(build_unfilled(description)),
      aliases_(module_of(model).named_parameters()),
      copied_(exposed_matrices(parameters)) {
  for (const auto& alias : aliases_) {
    TORCH_CHECK(parameters.contains(alias.key()), "attnops: the archive must have the parameter ",
                alias.key(), ", got none of that name");
    const at::Tensor parameter = parameters.at(alias.key());
    TORCH_CHECK(parameter.is_floating_point() && parameter.sizes() == alias->sizes(),
                "attnops: the archive's parameter ", alias.key(),
                " must be floating point, of shape ", alias->sizes(), ", got ",
                parameter.scalar_type(), " of shape ", parameter.sizes());
    alias->requires_grad_(false).set_data(copied_.contains(alias.key()) ? parameter.detach().clone()
                                                                        : parameter.detach());
  }
  // Later calls may be outside the caller's autocast.
  const torch_internals::WithoutAutocast for_later_calls;
  pack_as_described(model, description);
  if (torch_internals::is_untransformed_thread()) {
    packed_bytes_ = nn::packed_bytes(module_of(model));
  }
}

bool BoundModel::is_current(const Parameters& parameters) {
  const auto exposed = copied_.empty() ? copied_ : exposed_matrices(parameters);
  const auto is_bound = [&](const auto& alias) {
    const auto found = parameters.find(alias.key());
    if (found == parameters.end()) {
      return false;
    }
    const at::Tensor parameter = found->value();
    return copied_.contains(alias.key())
               ? exposed.contains(alias.key()) && parameter.equal(alias.value())
               : is_same_view(parameter, alias.value());
  };
  // A write drops that weight's packed copy. The model reads all other weights where they lie.
  return std::all_of(aliases_.begin(), aliases_.end(), is_bound) &&
         packed_bytes_ == nn::packed_bytes(module_of(model));
}

}  // namespace attnops::archive
