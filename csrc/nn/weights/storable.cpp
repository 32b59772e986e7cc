#include "attnops/nn/storable.h"

#include <c10/util/ScopeExit.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/rnn.h>

#include "attnops/nn/packed_weights.h"
#include "nn/layers/adapters.h"
#include "nn/parts.h"
#include "nn/weights/running_parameters.h"
#include "torch_internals/write_watch.h"

namespace attnops::nn::detail {
namespace {

/// Such a part knows nothing of assigned members, so its owner speaks for it.
bool is_from_torch(const torch::nn::Module& part) {
  return typeid(part) == typeid(torch::nn::LinearImpl) ||
         typeid(part) == typeid(torch::nn::EmbeddingImpl) ||
         typeid(part) == typeid(torch::nn::GRUCellImpl);
}

void copy_assigned_values(const torch::nn::Module& module, torch::nn::Module& copy) {
  check_if_ours(module);
  const auto registered = module.named_parameters(/*recurse=*/false);
  const auto targets = copy.named_parameters(/*recurse=*/false);
  for (const auto& parameter : running_parameters("clone", module)) {
    if (!parameter->requires_grad()) {
      targets[parameter.key()].requires_grad_(false);
    }
    if (!parameter->is_same(registered[parameter.key()])) {
      const at::Tensor& target = targets[parameter.key()];
      target.set_data(parameter->detach().to(target.options(), false, /*copy=*/true));
    }
  }
  const auto copied_parts = copy.named_children();
  for (const auto& child : module.named_children()) {
    if (is_from_torch(*child.value())) {
      copy_assigned_values(*child.value(), *copied_parts[child.key()]);
    }
  }
}

}  // namespace

// The archive is that of Module::save.
void save_module(const torch::nn::Module& module, torch::serialize::OutputArchive& archive) {
  check_if_ours(module);
  const auto registered = module.named_parameters(/*recurse=*/false);
  for (const auto& parameter : running_parameters("save", module)) {
    const at::Tensor value = torch_internals::WriteWatch::for_reading(parameter.value());
    // Tensors that share memory in an archive share it in whatever module loads them.
    const bool is_own = parameter->is_same(registered[parameter.key()]);
    archive.write(parameter.key(),
                  is_own ? value : value.detach().clone().requires_grad_(value.requires_grad()));
  }
  for (const auto& buffer : module.named_buffers(/*recurse=*/false)) {
    archive.write(buffer.key(), buffer.value(), /*is_buffer=*/true);
  }
  for (const auto& child : module.named_children()) {
    const torch::nn::Module& part = *child.value();
    if (part.is_serializable()) {
      torch::serialize::OutputArchive own(archive.compilation_unit());
      is_from_torch(part) ? save_module(part, own) : part.save(own);
      archive.write(child.key(), own);
    }
  }
}

void load_module(torch::nn::Module& module, torch::serialize::InputArchive& archive) {
  // A member may be tied to a parameter outside its own part, so only the outermost module checks.
  thread_local int depth = 0;
  std::optional<SeparateParts> separate;
  if (depth == 0) {
    check_tree(module);
    check_loadable("load", module);
    separate.emplace(module);
  }
  // Module::load reads only what the module has.
  torch::serialize::InputArchive adapters;
  Checks("load").require(
      module.named_children().contains(kAdaptersName) || !archive.try_read(kAdaptersName, adapters),
      "a ", module.name(), " must have the checkpoint's adapters, got none: call add_lora first");
  ++depth;
  const auto leave = c10::make_scope_exit([] { --depth; });
  module.Module::load(archive);
}

void prepare_to_clone(const torch::nn::Module& module) {
  restore_weights(module);
}

void copy_assigned_members(const torch::nn::Module& module, torch::nn::Module& copy) {
  copy_assigned_values(module, copy);
  tie_members_alike(module, copy);
  dynamic_cast<OwnsParts&>(copy).join_shared();
}

}  // namespace attnops::nn::detail
