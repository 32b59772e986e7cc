#pragma once

#include <torch/nn/cloneable.h>

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "attnops/export.h"

namespace attnops::nn::detail {

using TensorMembers = std::vector<std::pair<const char*, const at::Tensor*>>;

/// Users may change a module's members and options after it is built, so each of our modules
/// speaks for its own.
struct ATTNOPS_API OwnsParts {
  virtual ~OwnsParts() = default;

  /// Refuses a change that the next call would ignore: a member that is not the registered part of
  /// its name, a part of a subclass, or an option that no longer describes the parts it shaped.
  virtual void check_parts() const {}
  /// The members that hold the module's own parameters, under the parameters' names.
  virtual TensorMembers tensor_members() const { return {}; }
  /// Parts that share a parameter by the module's options get one each for a load. After that, or a
  /// move or a clone, they share it again if their values are equal.
  virtual void separate_shared() {}
  virtual void join_shared() {}
};

ATTNOPS_API void save_module(const torch::nn::Module& module,
                             torch::serialize::OutputArchive& archive);
ATTNOPS_API void load_module(torch::nn::Module& module, torch::serialize::InputArchive& archive);
ATTNOPS_API void prepare_to_clone(const torch::nn::Module& module);
/// `copy` is a clone of `module`, and so has the values of its registered parameters.
ATTNOPS_API void copy_assigned_members(const torch::nn::Module& module, torch::nn::Module& copy);

/// A module runs with its members, such as `in_proj_weight`, and a user may assign another tensor
/// to one. torch::nn would still store the registered parameter. This stores what runs.
template <typename Derived>
class Storable : public torch::nn::Cloneable<Derived>, public OwnsParts {
 public:
  void save(torch::serialize::OutputArchive& archive) const override {
    save_module(*this, archive);
  }
  void load(torch::serialize::InputArchive& archive) override { load_module(*this, archive); }
  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<at::Device>& device = std::nullopt) const override {
    prepare_to_clone(*this);
    std::shared_ptr<torch::nn::Module> copy = torch::nn::Cloneable<Derived>::clone(device);
    copy_assigned_members(*this, *copy);
    return copy;
  }
  void to(at::Device device, at::ScalarType dtype, bool non_blocking = false) override {
    torch::nn::Module::to(device, dtype, non_blocking);
    join_shared();
  }
  void to(at::ScalarType dtype, bool non_blocking = false) override {
    torch::nn::Module::to(dtype, non_blocking);
    join_shared();
  }
  void to(at::Device device, bool non_blocking = false) override {
    torch::nn::Module::to(device, non_blocking);
    join_shared();
  }

 protected:
  Storable() = default;  // NOLINT(bugprone-crtp-constructor-accessibility): Packable derives too
};

}  // namespace attnops::nn::detail
