// Puts weights into a module.
#include <torch/nn/modules/embedding.h>

#include <unordered_map>
#include <unordered_set>

#include "attnops/layers.h"
#include "attnops/nn/state_dict.h"
#include "nn/parts.h"
#include "nn/weights/left_out_weights.h"
#include "nn/weights/packed_weights.h"
#include "nn/weights/running_parameters.h"
#include "nn/weights/stored_weights.h"
#include "ops/layers/packed_weight.h"
#include "torch_internals/absent_memory.h"
#include "torch_internals/memory.h"
#include "torch_internals/random_fills.h"

namespace attnops::nn {
namespace {

using Places = torch::OrderedDict<std::string, at::Tensor>;

/// The parameters and buffers, once the weights are known to fit them.
Places places_for(const char* action, torch::nn::Module& module, const StoredWeights& weights,
                  const std::string& prefix) {
  detail::check_tree(module);
  detail::check_loadable(action, module);
  Places places = module.named_parameters();
  places.update(module.named_buffers());

  std::vector<std::string> faults;
  for (const auto& place : places) {
    const std::string name = prefix + place.key();
    const auto found = weights.find(name);
    if (found == weights.end() || !found->second.read) {
      faults.push_back(name + " is missing");
    } else if (const at::IntArrayRef shape = found->second.shape; shape != place->sizes()) {
      faults.push_back(c10::str(name, " must have shape ", place->sizes(), ", got ", shape));
    }
  }
  for (const auto& [name, weight] : weights) {
    if (name.starts_with(prefix) && !places.contains(name.substr(prefix.size()))) {
      faults.push_back(name + " has no place in the module");
    }
  }
  detail::Checks(action).require(faults.empty(), c10::Join("; ", faults));
  return places;
}

/// Drops the packed copies. Of the weights that were left out, it reads none that is in `replaced`.
void unpack_for_loading(torch::nn::Module& module, const Places& replaced) {
  std::unordered_set<const void*> identities;
  for (const auto& place : replaced) {
    identities.insert(torch_internals::identity_of(*place));
  }
  for (const detail::HoldsPackedWeights* part : detail::packable_parts(module)) {
    if (part->packed_weights && part->packed_weights->left_out) {
      part->packed_weights->left_out->restore([&](const at::Tensor& parameter) {
        return identities.contains(torch_internals::identity_of(parameter));
      });
    }
  }
  detail::drop_packed_weights(module);
}

/// Each matrix that nothing reads but the one module that packs it.
void leave_out_matrices(torch::nn::Module& module, const Places& places,
                        const StoredWeights& weights, const std::string& prefix,
                        detail::LeftOutWeights& left_out) {
  struct Uses {
    int names = 0, products = 0, lookups = 0;
  };
  std::unordered_map<const void*, Uses> uses;
  for (const auto& place : places) {
    ++uses[torch_internals::identity_of(*place)].names;
  }
  for (const detail::HoldsPackedWeights* part : detail::packable_parts(module)) {
    for (const detail::Matrix& matrix : part->matrices()) {
      ++uses[torch_internals::identity_of(matrix.weight)].products;
    }
  }
  for (const auto& part : module.modules(/*include_self=*/false)) {
    if (const auto* table = part->as<torch::nn::Embedding>()) {
      ++uses[torch_internals::identity_of(table->weight)].lookups;
    }
  }
  for (const auto& place : places) {
    const Uses& use = uses[torch_internals::identity_of(*place)];
    if (use.names == 1 && use.products == 1 && use.lookups == 0 && ops::layers::can_pack(*place) &&
        torch_internals::owns_its_storage(*place)) {
      const std::string name = prefix + place.key();
      left_out.add(name, *place, weights.at(name));
    }
  }
}

}  // namespace

void load_state_dict(torch::nn::Module& module, const StateDict& weights,
                     const std::string& prefix) {
  StoredWeights stored;
  for (const auto& [name, weight] : weights) {
    stored[name] = weight.defined()
                       ? StoredWeight{weight.sizes().vec(), [&same = weight] { return same; }}
                       : StoredWeight();
  }
  Places places = places_for("load_state_dict", module, stored, prefix);
  // `weights` may hold some of the module's own parameters.
  const bool needs_left_out = std::ranges::any_of(weights, [](const auto& entry) {
    const at::Tensor& weight = entry.second;
    return weight.has_storage() && torch_internals::address_of(weight.storage()) == nullptr;
  });
  unpack_for_loading(module, needs_left_out ? Places() : places);
  const detail::SeparateParts separate(module);
  const at::NoGradGuard no_grad;
  for (auto& place : places) {
    place->copy_(weights.at(prefix + place.key()));
  }
}

int64_t load_for_inference(torch::nn::Module& module, const StoredWeights& weights,
                           std::string_view precision, const std::string& prefix) {
  constexpr detail::Checks kChecks("load_for_inference");
  detail::check_precision(kChecks, precision);
  Places places = places_for("load_for_inference", module, weights, prefix);
  unpack_for_loading(module, places);
  module.eval();

  const detail::SeparateParts separate(module);
  const at::NoGradGuard no_grad;
  const auto left_out = std::make_shared<detail::LeftOutWeights>();
  try {
    leave_out_matrices(module, places, weights, prefix, *left_out);
    for (auto& place : places) {
      if (const std::string name = prefix + place.key(); !left_out->has(*place)) {
        place->copy_(detail::read_checked(kChecks, name, weights.at(name)));
      }
    }
    detail::pack_parts(kChecks, module, precision, [&](const detail::Matrix& matrix) {
      return left_out->has(matrix.weight) ? left_out->pack(matrix, precision)
                                          : pack_weight(matrix.weight, precision, matrix.is_gated);
    });
  } catch (...) {
    left_out->abandon();
    throw;
  }
  left_out->commit();
  for (detail::HoldsPackedWeights* part : detail::packable_parts(module)) {
    part->packed_weights->left_out = left_out;
  }
  return packed_bytes(module);
}

void detail::run_without_random_fills(const std::function<void()>& build) {
  const torch_internals::WithoutRandomFills unfilled;
  build();
}

}  // namespace attnops::nn
