#include "nn/weights/running_parameters.h"

#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/rnn.h>

#include <unordered_map>
#include <unordered_set>

#include "attnops/nn/packed_weights.h"
#include "attnops/nn/storable.h"
#include "nn/checks.h"
#include "torch_internals/memory.h"

namespace attnops::nn::detail {
namespace {

/// Of each kind of module that ours are made of.
TensorMembers tensor_members_of(const torch::nn::Module& module) {
  if (const auto* ours = dynamic_cast<const OwnsParts*>(&module)) {
    return ours->tensor_members();
  }
  if (const auto* linear = module.as<torch::nn::Linear>()) {
    return {{"weight", &linear->weight}, {"bias", &linear->bias}};
  }
  if (const auto* embedding = module.as<torch::nn::Embedding>()) {
    return {{"weight", &embedding->weight}};
  }
  if (const auto* cell = module.as<torch::nn::GRUCell>()) {
    return {{"weight_ih", &cell->weight_ih},
            {"weight_hh", &cell->weight_hh},
            {"bias_ih", &cell->bias_ih},
            {"bias_hh", &cell->bias_hh}};
  }
  return {};
}

std::string shape_or_none(const at::Tensor& tensor) {
  return tensor.defined() ? c10::str("shape ", tensor.sizes()) : "no tensor";
}

}  // namespace

torch::OrderedDict<std::string, at::Tensor> running_parameters(std::string_view action,
                                                               const torch::nn::Module& module) {
  restore_weights(module);
  auto parameters = module.named_parameters(/*recurse=*/false);
  for (const auto& [name, member] : tensor_members_of(module)) {
    at::Tensor* registered = parameters.find(name);
    const std::string wanted = shape_or_none(registered != nullptr ? *registered : at::Tensor());
    Checks(action).require(shape_or_none(*member) == wanted, "the member ", name, " of a ",
                           module.name(), " must hold what its parameter of that name does (",
                           wanted, "), got ", shape_or_none(*member),
                           ". Replace the module with one that has such a parameter");
    if (member->defined() && registered != nullptr && !member->is_same(*registered)) {
      // What was computed under InferenceMode cannot require a gradient.
      const at::Tensor values = member->is_inference() ? member->clone() : member->detach();
      *registered = values.requires_grad_(registered->requires_grad());
    }
  }
  return parameters;
}

void check_loadable(std::string_view action, const torch::nn::Module& module) {
  std::unordered_set<const void*> registered;
  for (const at::Tensor& parameter : module.parameters()) {
    registered.insert(torch_internals::identity_of(parameter));
  }
  const auto check = [&](const std::string& path, const torch::nn::Module& part) {
    for (const auto& [name, member] : tensor_members_of(part)) {
      // One that can be trained is tied to a parameter, maybe of a module around this one.
      const bool is_parameter = registered.contains(torch_internals::identity_of(*member)) ||
                                (member->requires_grad() && member->is_leaf());
      Checks(action).require(
          !member->defined() || is_parameter, path, name,
          " must be one of the module's parameters, got a tensor that was assigned to it, which "
          "loading would not change. Load first, and assign it afterwards");
    }
  };
  check("", module);
  for (const auto& part : module.named_modules("", /*include_self=*/false)) {
    check(part.key() + ".", *part.value());
  }
}

void tie_members_alike(const torch::nn::Module& module, torch::nn::Module& copy) {
  std::unordered_map<const void*, at::Tensor> copies;
  const auto copied_parameters = copy.named_parameters();
  for (const auto& parameter : module.named_parameters()) {
    copies.emplace(torch_internals::identity_of(*parameter), copied_parameters[parameter.key()]);
  }
  const auto tie = [&](const torch::nn::Module& part, torch::nn::Module& copied_part) {
    const TensorMembers members = tensor_members_of(part);
    const TensorMembers targets = tensor_members_of(copied_part);
    for (size_t n = 0; n < members.size(); ++n) {
      if (const auto found = copies.find(torch_internals::identity_of(*members[n].second));
          found != copies.end()) {
        *const_cast<at::Tensor*>(targets[n].second) = found->second;
      }
    }
  };
  tie(module, copy);
  const auto copied_parts = copy.named_modules("", /*include_self=*/false);
  for (const auto& part : module.named_modules("", /*include_self=*/false)) {
    tie(*part.value(), *copied_parts[part.key()]);
  }
}

}  // namespace attnops::nn::detail
