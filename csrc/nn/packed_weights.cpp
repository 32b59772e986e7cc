#include "nn/packed_weights.h"

#include "nn/assembly.h"
#include "nn/checks.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kPackChecks("pack_weights");

/// Calls visit(module, its packed weights) for each module in the tree that can have some.
template <typename Module, typename Visit>
void for_each_packable(Module& module, const Visit& visit) {
  using Holder = std::conditional_t<std::is_const_v<Module>, const detail::HoldsPackedWeights,
                                    detail::HoldsPackedWeights>;
  if (auto* holder = dynamic_cast<Holder*>(&module)) {
    visit(module, holder->packed_weights);
  }
  for (const auto& child : module.children()) {
    for_each_packable<Module>(*child, visit);
  }
}

template <typename Layer>
std::vector<at::Tensor> matrices_of_layer(const Layer& layer) {
  std::vector<at::Tensor> matrices = layer.linear1->weight.chunk(layer.options.gated() ? 2 : 1);
  matrices.push_back(layer.linear2->weight);
  return matrices;
}

/// The matrices that the module itself multiplies with.
std::vector<at::Tensor> matrices_of(const torch::nn::Module& module) {
  if (const auto* attention = module.as<MultiheadAttention>()) {
    if (!attention->in_proj_weight.defined()) {
      return {attention->q_proj_weight, attention->k_proj_weight, attention->v_proj_weight,
              attention->out_proj->weight};
    }
    return {attention->in_proj_weight, attention->out_proj->weight};
  }
  if (const auto* layer = module.as<EncoderLayer>()) {
    return matrices_of_layer(*layer);
  }
  if (const auto* layer = module.as<DecoderLayer>()) {
    return matrices_of_layer(*layer);
  }
  if (const auto* model = module.as<EncoderDecoder>()) {
    return {model->output ? model->output->weight : model->target_embedding->weight};
  }
  const auto* model = module.as<LanguageModel>();
  return {model->output ? model->output->weight : model->embedding->weight};
}

}  // namespace

int64_t pack_weights(torch::nn::Module& module) {
  detail::Assembly::check_tree(module);
  kPackChecks.require(!module.is_training(),
                      "the module must be in eval mode, got training mode: call eval() first");
  for (const auto& parameter : module.named_parameters()) {
    kPackChecks.require(!parameter->defined() || !parameter->is_inference(), parameter.key(),
                        " must have a version, got a tensor made under InferenceMode. Build and "
                        "move the module outside it");
  }
  const at::NoGradGuard no_grad;
  for_each_packable(module, [](const torch::nn::Module& owner, auto& packed) {
    packed = std::make_shared<detail::PackedWeights>();
    for (const at::Tensor& matrix : matrices_of(owner)) {
      packed->add(matrix);
    }
  });
  return packed_bytes(module);
}

int64_t packed_bytes(const torch::nn::Module& module) {
  int64_t bytes = 0;
  for_each_packable(module, [&](const torch::nn::Module&, const auto& packed) {
    bytes += packed ? packed->bytes() : 0;
  });
  return bytes;
}

namespace detail {

void drop_packed_weights(torch::nn::Module& module) {
  for_each_packable(module, [](const torch::nn::Module&, auto& packed) { packed.reset(); });
}

void PackedWeights::add(const at::Tensor& weight) {
  if (weight.is_cpu() && weight.scalar_type() == at::kFloat && weight.dim() == 2 &&
      weight.is_contiguous() && weight.numel() > 0) {
    const cpu::Kernels* kernels = cpu::current_path().kernels;
    copies_.push_back(std::make_shared<PackedRows>(PackedRows{
        weight.detach(), weight._version(), kernels,
        kernels->pack_matrix(weight.const_data_ptr<float>(), weight.size(0), weight.size(1))}));
  }
}

std::pair<std::shared_ptr<const PackedRows>, core::Range> PackedWeights::find(
    const at::Tensor& weight, core::Range rows) {
  const std::scoped_lock lock(mutex_);
  copies_.remove_if([](const auto& copy) { return !copy->is_current(); });
  const int64_t inputs = weight.size(1);
  for (const auto& copy : copies_) {
    const int64_t offset = weight.storage_offset() - copy->source.storage_offset();
    if (weight.is_alias_of(copy->source) && inputs == copy->matrix.inputs && offset % inputs == 0) {
      const core::Range place{offset / inputs + rows.begin, offset / inputs + rows.end};
      if (place.begin >= 0 && place.end <= copy->matrix.outputs) {
        return {copy, place};
      }
    }
  }
  return {};
}

void PackedWeights::clear() {
  const std::scoped_lock lock(mutex_);
  copies_.clear();
}

int64_t PackedWeights::bytes() {
  const std::scoped_lock lock(mutex_);
  int64_t total = 0;
  for (const auto& copy : copies_) {
    total += copy->is_current() ? copy->matrix.bytes : 0;
  }
  return total;
}

}  // namespace detail
}  // namespace attnops::nn
