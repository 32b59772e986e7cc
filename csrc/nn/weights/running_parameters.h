#pragma once

#include <torch/nn/module.h>

#include <string>
#include <string_view>

namespace attnops::nn::detail {

/// A module's own parameters by name, each as the tensor that its next call uses: the member of
/// that name, whether or not it is the registered one. It brings back any that were left
/// out. `action` names the caller in errors.
torch::OrderedDict<std::string, at::Tensor> running_parameters(std::string_view action,
                                                               const torch::nn::Module& module);

/// Loading sets registered parameters, so it would not reach a member that is none of them.
void check_loadable(std::string_view action, const torch::nn::Module& module);

/// Where a member of `module`'s tree is one of its parameters, makes that so in its clone too.
void tie_members_alike(const torch::nn::Module& module, torch::nn::Module& copy);

}  // namespace attnops::nn::detail
