#include "nn/weights/packed_weights.h"

#include "nn/assembly.h"
#include "nn/checks.h"
#include "nn/layers/linear.h"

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
void pack_layer(const Layer& layer, detail::PackedWeights& packed) {
  packed.add(layer.linear1->weight, layer.options.gated() ? 2 : 1);
  packed.add(layer.linear2->weight);
}

/// The matrices that the module itself multiplies with.
void pack_own(const torch::nn::Module& module, detail::PackedWeights& packed) {
  if (const auto* attention = module.as<MultiheadAttention>()) {
    for (const at::Tensor& weight :
         {attention->in_proj_weight, attention->q_proj_weight, attention->k_proj_weight,
          attention->v_proj_weight, attention->out_proj->weight}) {
      packed.add(weight);
    }
  } else if (const auto* encoder_layer = module.as<EncoderLayer>()) {
    pack_layer(*encoder_layer, packed);
  } else if (const auto* decoder_layer = module.as<DecoderLayer>()) {
    pack_layer(*decoder_layer, packed);
  } else if (const auto* translator = module.as<EncoderDecoder>()) {
    packed.add(translator->output ? translator->output->weight
                                  : translator->target_embedding->weight);
  } else if (const auto* model = module.as<LanguageModel>()) {
    packed.add(model->output ? model->output->weight : model->embedding->weight);
  }
}

}  // namespace

int64_t pack_weights(torch::nn::Module& module) {
  detail::Assembly::check_tree(module);
  kPackChecks.require(!module.is_training(),
                      "the module must be in eval mode, got training mode: call eval() first");
  // First all, since ending one watch would move memory that a new one shares.
  detail::drop_packed_weights(module);
  for_each_packable(module, [](const torch::nn::Module& owner, auto& packed) {
    packed = std::make_shared<detail::PackedWeights>();
    pack_own(owner, *packed);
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

void PackedWeights::add(const at::Tensor& weight, int64_t parts) {
  if (!weight.defined() || !is_plain_parameter(weight) || weight.dim() != 2 ||
      weight.numel() == 0) {
    return;
  }
  const auto watch = WriteWatch::of(weight);
  const cpu::Kernels* kernels = cpu::current_path().kernels;
  const int64_t rows = weight.size(0) / parts;
  for (int64_t part = 0; watch && part < parts; ++part) {
    const int64_t start = part * rows * weight.size(1);
    copies_.push_back(std::make_shared<PackedRows>(PackedRows{
        watch, weight.storage_offset() + start, kernels,
        kernels->pack_matrix(weight.const_data_ptr<float>() + start, rows, weight.size(1))}));
  }
}

std::pair<std::shared_ptr<const PackedRows>, core::Range> PackedWeights::find(
    const at::Tensor& weight, core::Range rows) {
  const std::scoped_lock lock(mutex_);
  copies_.remove_if([](const auto& copy) { return copy->weight->saw_a_write(); });
  const int64_t inputs = weight.size(1);
  for (const auto& copy : copies_) {
    const int64_t offset = weight.storage_offset() - copy->storage_offset;
    if (copy->weight->is_watching(weight) && inputs == copy->matrix.inputs &&
        offset % inputs == 0) {
      const core::Range place{offset / inputs + rows.begin, offset / inputs + rows.end};
      if (place.begin >= 0 && place.end <= copy->matrix.outputs) {
        return {copy, place};
      }
    }
  }
  return {};
}

int64_t PackedWeights::bytes() {
  const std::scoped_lock lock(mutex_);
  int64_t total = 0;
  for (const auto& copy : copies_) {
    total += copy->weight->saw_a_write() ? 0 : copy->matrix.bytes;
  }
  return total;
}

}  // namespace detail
}  // namespace attnops::nn
