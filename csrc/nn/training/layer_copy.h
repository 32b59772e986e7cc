#pragma once

#include <memory>
#include <type_traits>
#include <vector>

#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "nn/layers/adapters.h"
#include "nn/layers/options.h"

namespace attnops::nn::detail {

/// A layer as it is now: its parts, options and mode. It shares the layer's tensors, but has
/// members of its own for them, so that assigning to either leaves the other as it was.
template <typename Layer>
class LayerCopy {
 public:
  explicit LayerCopy(const Layer& original) : layer(std::make_shared<Layer>(original)) {
    copy_attention("self_attn", layer->self_attn);
    copy_part(*layer, "linear1", layer->linear1);
    copy_part(*layer, "linear2", layer->linear2);
    copy_part(*layer, "norm1", layer->norm1);
    copy_part(*layer, "norm2", layer->norm2);
    copy_adapters(*layer);
    if constexpr (std::is_same_v<Layer, DecoderLayerImpl>) {
      copy_attention("multihead_attn", layer->multihead_attn);
      copy_part(*layer, "norm3", layer->norm3);
    }
  }

  std::shared_ptr<Layer> layer;
  /// Every tensor that the copy runs with. Some are undefined.
  std::vector<at::Tensor*> members;
  /// Whether running it draws random numbers.
  bool drops_out = layer->is_training() && has_dropout(layer->options);

 private:
  void copy_attention(const char* name, MultiheadAttention& attention) {
    copy_part(*layer, name, attention);
    copy_part(*attention, "out_proj", attention->out_proj);
    copy_adapters(*attention);
    drops_out = drops_out || (attention->is_training() && attention->options.dropout() > 0);
  }

  void copy_adapters(auto& owner) {
    if (owner.lora) {
      copy_part(owner, kAdaptersName, owner.lora);
    }
  }

  template <typename Holder>
  void copy_part(torch::nn::Module& owner, const char* name, Holder& part) {
    using Part = std::remove_cvref_t<decltype(*part)>;
    part = owner.replace_module(name, std::make_shared<Part>(*part));
    if constexpr (std::is_base_of_v<OwnsParts, Part>) {
      for (const auto& named : static_cast<const OwnsParts&>(*part).tensor_members()) {
        members.push_back(const_cast<at::Tensor*>(named.second));
      }
    } else {
      members.insert(members.end(), {&part->weight, &part->bias});
    }
  }
};

}  // namespace attnops::nn::detail
