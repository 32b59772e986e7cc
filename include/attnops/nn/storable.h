#pragma once

#include <torch/nn/cloneable.h>

#include <memory>
#include <optional>

#include "attnops/export.h"

namespace attnops::nn::detail {

ATTNOPS_API void save_module(const torch::nn::Module& module,
                             torch::serialize::OutputArchive& archive);
ATTNOPS_API void load_module(torch::nn::Module& module, torch::serialize::InputArchive& archive);
/// `copy` is a clone of `module`, and so has the values of its registered parameters.
ATTNOPS_API void copy_assigned_members(const torch::nn::Module& module, torch::nn::Module& copy);

/// A module runs with its members, such as `in_proj_weight`, and a user may assign another tensor
/// to one. torch::nn would still store the registered parameter. This stores what runs.
template <typename Derived>
class Storable : public torch::nn::Cloneable<Derived> {
 public:
  void save(torch::serialize::OutputArchive& archive) const override {
    save_module(*this, archive);
  }
  void load(torch::serialize::InputArchive& archive) override { load_module(*this, archive); }
  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<at::Device>& device = std::nullopt) const override {
    std::shared_ptr<torch::nn::Module> copy = torch::nn::Cloneable<Derived>::clone(device);
    copy_assigned_members(*this, *copy);
    return copy;
  }

 protected:
  Storable() = default;  // NOLINT(bugprone-crtp-constructor-accessibility): Packable derives too
};

}  // namespace attnops::nn::detail
