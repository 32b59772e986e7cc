#include "attnops/nn/lora.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "nn/layers/adapters.h"
#include "nn/layers/head_layout.h"
#include "nn/parts.h"
#include "nn/weights/running_parameters.h"
#include "torch_internals/memory.h"

namespace attnops::nn {
namespace {

using detail::ProjectionSite;

/// A module that can have adapters.
struct AdapterOwner {
  torch::nn::Module* module;
  std::shared_ptr<detail::Adapters>* adapters;
  std::vector<ProjectionSite> sites;
};

AdapterOwner as_owner(MultiheadAttentionImpl& attention) {
  const detail::HeadLayout layout(attention.options);
  AdapterOwner owner{&attention, &attention.lora, {}};
  const bool is_joint = attention.in_proj_weight.defined();
  for (int64_t part = 0, row = 0; part < 3; row += layout.outputs[part++]) {
    owner.sites.push_back(
        {static_cast<Projection>(part),
         is_joint ? "in_proj_weight" : c10::str(std::string_view("qkv")[part], "_proj_weight"),
         is_joint ? row : 0, layout.outputs[part], layout.inputs[part]});
  }
  owner.sites.push_back({Projection::kOutput, "out_proj.weight", 0,
                         attention.out_proj->weight.size(0), layout.outputs[0]});
  return owner;
}

template <typename Layer>
AdapterOwner as_owner(Layer& layer) {
  const int64_t width = layer.linear2->weight.size(0);
  const int64_t hidden = layer.linear2->weight.size(1);
  AdapterOwner owner{&layer, &layer.lora, {}};
  if (layer.options.gated()) {
    owner.sites.push_back({Projection::kGate, "linear1.weight", 0, hidden, width});
  }
  owner.sites.push_back(
      {Projection::kUp, "linear1.weight", layer.options.gated() ? hidden : 0, hidden, width});
  owner.sites.push_back({Projection::kDown, "linear2.weight", 0, width, hidden});
  return owner;
}

/// Each once, though a module may be registered twice.
void find_owners(torch::nn::Module& module, std::vector<AdapterOwner>& owners) {
  if (std::ranges::count(owners, &module, &AdapterOwner::module) > 0) {
    return;
  }
  if (auto* attention = module.as<MultiheadAttention>()) {
    owners.push_back(as_owner(*attention));
  } else if (auto* encoding = module.as<EncoderLayer>()) {
    owners.push_back(as_owner(*encoding));
  } else if (auto* decoding = module.as<DecoderLayer>()) {
    owners.push_back(as_owner(*decoding));
  }
  for (const auto& child : module.children()) {
    find_owners(*child, owners);
  }
}

std::vector<AdapterOwner> owners_in(torch::nn::Module& module) {
  detail::check_tree(module);
  std::vector<AdapterOwner> owners;
  find_owners(module, owners);
  return owners;
}

/// The member that a site names, which need not be the parameter that is registered.
const at::Tensor& weight_at(const torch::nn::Module& owner, const ProjectionSite& site) {
  const size_t dot = site.weight.find('.');
  if (dot != std::string::npos) {
    return owner.named_children()[site.weight.substr(0, dot)]->as<torch::nn::Linear>()->weight;
  }
  const detail::TensorMembers members =
      dynamic_cast<const detail::OwnsParts&>(owner).tensor_members();
  return *std::ranges::find_if(members, [&](const auto& member) {
            return site.weight == member.first;
          })->second;
}

/// An adapter that is merged into a weight of two modules would change the other one too.
void require_untied(const detail::Checks& checks, const std::vector<AdapterOwner>& owners,
                    const auto& is_adapted) {
  std::map<const void*, std::set<const torch::nn::Module*>> users;
  for (const AdapterOwner& owner : owners) {
    for (const ProjectionSite& site : owner.sites) {
      users[torch_internals::identity_of(weight_at(*owner.module, site))].insert(owner.module);
    }
  }
  for (const AdapterOwner& owner : owners) {
    for (const ProjectionSite& site : owner.sites) {
      const size_t count =
          users[torch_internals::identity_of(weight_at(*owner.module, site))].size();
      checks.require(count == 1 || !is_adapted(owner, site),
                     "a weight with an adapter must belong ", "to one module, got a ", site.weight,
                     " that ", count, " share");
    }
  }
}

/// For each module that add_lora was given, within this one.
void thaw_as_before(const torch::nn::Module& module) {
  const auto parameters = module.named_parameters();
  for (const auto& part : module.named_modules("", /*include_self=*/false)) {
    const auto* adapters = dynamic_cast<const detail::Adapters*>(part.value().get());
    if (adapters == nullptr || !part.key().ends_with(adapters->path)) {
      continue;
    }
    const std::string root = part.key().substr(0, part.key().size() - adapters->path.size());
    for (const std::string& name : adapters->frozen) {
      const at::Tensor* parameter = parameters.find(root + name);
      if (parameter != nullptr &&
          (!parameter->is_inference() || c10::InferenceMode::is_enabled())) {
        parameter->requires_grad_(true);
      }
    }
  }
}

void add_running_parameters(const torch::nn::Module& module, const std::string& path,
                            StoredWeights& weights) {
  for (const auto& parameter : detail::running_parameters("merged_weights", module)) {
    weights[path + parameter.key()] = {parameter->sizes().vec(),
                                       [tensor = *parameter] { return tensor.detach(); }};
  }
  for (const auto& child : module.named_children()) {
    if (dynamic_cast<const detail::Adapters*>(child.value().get()) == nullptr) {
      add_running_parameters(*child.value(), path + child.key() + ".", weights);
    }
  }
}

}  // namespace

std::vector<at::Tensor> add_lora(torch::nn::Module& module, const LoraOptions& options) {
  constexpr detail::Checks kChecks("add_lora");
  kChecks.within("rank", options.rank(), 1, 4096);
  const double alpha = options.alpha().value_or(static_cast<double>(options.rank()));
  kChecks.require(alpha > 0 && std::isfinite(alpha), "alpha must be finite and above 0, got ",
                  alpha);
  kChecks.require(!options.projections().empty(), "projections must name one, got none");
  const auto is_chosen = [&](const ProjectionSite& site) {
    return std::ranges::count(options.projections(), site.projection) > 0;
  };
  std::vector<AdapterOwner> owners = owners_in(module);
  std::set<Projection> present;
  for (const AdapterOwner& owner : owners) {
    kChecks.require(!*owner.adapters,
                    "the module must have no adapters yet, got some: call merge_lora first");
    for (const ProjectionSite& site : owner.sites) {
      present.insert(site.projection);
    }
  }
  for (const Projection projection : options.projections()) {
    kChecks.require(present.contains(projection),
                    "each of projections must be one that the module has, got ",
                    detail::name_of(projection));
  }
  require_untied(kChecks, owners, [&](const auto&, const auto& site) { return is_chosen(site); });
  restore_weights(module);

  std::vector<std::string> frozen;
  for (const auto& parameter : module.named_parameters()) {
    if (parameter->requires_grad()) {
      frozen.push_back(parameter.key());
      parameter->requires_grad_(false);
    }
  }
  std::vector<at::Tensor> added;
  for (AdapterOwner& owner : owners) {
    std::erase_if(owner.sites, std::not_fn(is_chosen));
    if (owner.sites.empty()) {
      continue;
    }
    const auto adapters = std::make_shared<detail::Adapters>(owner.sites, options.rank(), alpha);
    const at::Tensor& weight = weight_at(*owner.module, owner.sites[0]);
    adapters->to(weight.device(), weight.scalar_type());
    adapters->train(owner.module->is_training());
    *owner.adapters = owner.module->register_module(detail::kAdaptersName, adapters);
    std::ranges::copy(adapters->parameters(), std::back_inserter(added));
  }
  for (const auto& part : module.named_modules("", /*include_self=*/false)) {
    if (auto* adapters = dynamic_cast<detail::Adapters*>(part.value().get())) {
      adapters->frozen = std::move(frozen);
      adapters->path = part.key();
      break;
    }
  }
  return added;
}

void merge_lora(torch::nn::Module& module) {
  const std::vector<AdapterOwner> owners = owners_in(module);
  require_untied(detail::Checks("merge_lora"), owners, [](const auto& owner, const auto& site) {
    return *owner.adapters && (*owner.adapters)->has(site.projection);
  });
  restore_weights(module);
  thaw_as_before(module);
  for (const AdapterOwner& owner : owners) {
    if (const std::shared_ptr<detail::Adapters> adapters = std::exchange(*owner.adapters, {})) {
      for (const ProjectionSite& site : adapters->sites) {
        adapters->merge_into(weight_at(*owner.module, site), site);
      }
      owner.module->unregister_module(detail::kAdaptersName);
    }
  }
}

StoredWeights merged_weights(const torch::nn::Module& module) {
  detail::check_tree(module);
  StoredWeights weights;
  add_running_parameters(module, "", weights);
  detail::for_each_adapter(module, [&](const std::string& name, const detail::Adapters& adapters,
                                       const ProjectionSite& site) {
    StoredWeight& weight = weights.at(name);
    weight.read = [read = weight.read, adapters, site] {
      const at::Tensor merged = read().clone();
      adapters.merge_into(merged, site);
      return merged;
    };
  });
  return weights;
}

}  // namespace attnops::nn
