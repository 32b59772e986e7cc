#include "stack_script.h"

#include <fmt/format.h>

#include "attention_script.h"
#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "attnops/nn/position_embedding.h"
#include "nn/layers/positions.h"
#include "nn/option_names.h"

namespace attnops::script {
namespace {

constexpr const char* kNormSource = R"(
def forward(self, input: Tensor) -> Tensor:
    x = input.to(self.weight.dtype)
    if self.is_rms:
        return attnops.rms_norm(x, self.weight, self.eps)
    return attnops.layer_norm(x, self.weight, self.bias, self.eps)

def before(self, x: Tensor) -> Tensor:
    return self.forward(x) if self.norm_first else x

def after(self, x: Tensor, block_output: Tensor) -> Tensor:
    total = x + torch.dropout(block_output, self.dropout, self.training)
    return total if self.norm_first else self.forward(total)
)";

constexpr const char* kPositionsSource = R"(
def forward(self, x: Tensor) -> Tensor:
    if self.weight is not None:
        assert x.size(1) <= self.weight.size(0), (
            "learned positions must end within max_length ({}), got {} positions".format(
                self.weight.size(0), x.size(1)))
        x = x + self.weight.narrow(0, 0, x.size(1))
    if self.frequencies is not None:
        positions = torch.arange(x.size(1), device=x.device)
        angles = positions.unsqueeze(1) * self.frequencies.to(x.device)
        waves = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
        x = x + waves.narrow(1, 0, x.size(2)).to(x.dtype)
    return x
)";

constexpr const char* kLayerSource = R"(
def feed_forward(self, x: Tensor) -> Tensor:
    hidden = attnops.linear(x, self.linear1.weight, self.linear1.bias, activation=self.activation,
                            gated=self.gated)
    return self.linear2.forward(torch.dropout(hidden, self.activation_dropout, self.training))

def attend_to_self(self, x: Tensor, lengths: Optional[Tensor], is_causal: bool) -> Tensor:
    y = self.norm1.before(x)
    keys = self.self_attn.project(y, 1)
    values = self.self_attn.project(y, 2)
    attended = self.self_attn.attend(y, keys, values, lengths, None, is_causal, lengths)
    return self.norm1.after(x, attended)
)";

constexpr const char* kEncoderLayerSource = R"(
def forward(self, source: Tensor, lengths: Optional[Tensor], is_causal: bool = False) -> Tensor:
    x = self.attend_to_self(source, lengths, is_causal)
    return self.norm2.after(x, self.feed_forward(self.norm2.before(x)))
)";

constexpr const char* kDecoderLayerSource = R"(
def forward(self, target: Tensor, memory: Tensor, source_lengths: Optional[Tensor],
            target_lengths: Optional[Tensor], source_mask: Optional[Tensor]) -> Tensor:
    x = self.attend_to_self(target, target_lengths, True)
    keys = self.multihead_attn.project(memory, 1)
    values = self.multihead_attn.project(memory, 2)
    attended = self.multihead_attn.attend(
        self.norm2.before(x), keys, values, source_lengths, source_mask, False, target_lengths)
    x = self.norm2.after(x, attended)
    return self.norm3.after(x, self.feed_forward(self.norm3.before(x)))
)";

void add_layer(Builder& layers, int64_t index, bool is_decoder) {
  Builder layer = layers.child(std::to_string(index), is_decoder ? "DecoderLayer" : "EncoderLayer");
  const nn::LayerOptions& options = is_decoder ? layer.original().as<nn::DecoderLayer>()->options
                                               : layer.original().as<nn::EncoderLayer>()->options;
  add_attention(layer, "self_attn");
  if (is_decoder) {
    add_attention(layer, "multihead_attn");
  }
  layer.add_linears({"linear1", "linear2"});
  for (const char* name : {"norm1", "norm2", "norm3"}) {
    if (layer.has_child(name)) {
      add_norm(layer, name, options);
    }
  }
  layers.add(
      layer.set("activation", nn::detail::name_of(options.activation()))
          .set("gated", options.gated())
          .set("activation_dropout", options.activation_dropout().value_or(options.dropout()))
          .define(kLayerSource)
          .define(is_decoder ? kDecoderLayerSource : kEncoderLayerSource));
}

/// A stack's children, and no methods yet.
Builder start_stack(const Builder& model, const std::string& name, const nn::StackOptions& options,
                    bool is_decoder) {
  Builder stack = model.child(name, is_decoder ? "Decoder" : "Encoder");
  Builder layers = stack.child("layers", "Layers");
  for (int64_t index = 0; index < options.num_layers(); ++index) {
    add_layer(layers, index, is_decoder);
  }
  stack.add(layers);
  if (options.final_norm()) {
    add_norm(stack, "norm", options.layer());
  }
  return stack;
}

/// The body of a stack's forward. Each layer is of its own type, so no loop can run over them.
std::string body_of(const nn::StackOptions& options, std::string_view arguments) {
  std::string lines;
  for (int64_t index = 0; index < options.num_layers(); ++index) {
    lines += fmt::format("    x = getattr(self.layers, \"{}\").forward(x, {})\n", index, arguments);
  }
  return lines + (options.final_norm() ? "    return self.norm.forward(x)\n" : "    return x\n");
}

}  // namespace

void add_norm(Builder& parent, const std::string& name, const nn::LayerOptions& options) {
  Builder twin = parent.child(name, "Norm");
  const nn::NormImpl& norm = *twin.original().as<nn::Norm>();
  parent.add(twin.none_if_absent({"bias"})
                 .set("is_rms", norm.kind() == nn::Normalization::kRmsNorm)
                 .set("eps", norm.eps())
                 .set("norm_first", options.norm_first())
                 .set("dropout", options.dropout())
                 .define(kNormSource));
}

void add_positions(Builder& model, const std::string& name) {
  Builder twin = model.child(name, "PositionEmbedding");
  const auto& options = twin.original().as<nn::PositionEmbedding>()->options;
  if (options.kind() == nn::AbsolutePositions::kSinusoidal) {
    twin.set("frequencies",
             nn::detail::position_angles(at::ones({}, at::kLong), options.embed_dim(),
                                         nn::detail::kSinusoidBase));
  }
  model.add(twin.none_if_absent({"weight", "frequencies"}).define(kPositionsSource));
}

void add_encoder(Builder& model, const std::string& name, const nn::StackOptions& options,
                 bool is_causal) {
  model.add(start_stack(model, name, options, /*is_decoder=*/false).define(R"(
def forward(self, x: Tensor, lengths: Optional[Tensor]) -> Tensor:
)" + body_of(options, is_causal ? "lengths, True" : "lengths")));
}

void add_decoder(Builder& model, const std::string& name, const nn::StackOptions& options) {
  model.add(start_stack(model, name, options, /*is_decoder=*/true).define(R"(
def forward(self, x: Tensor, memory: Tensor, source_lengths: Optional[Tensor],
            target_lengths: Optional[Tensor], source_mask: Optional[Tensor]) -> Tensor:
)" + body_of(options, "memory, source_lengths, target_lengths, source_mask")));
}

}  // namespace attnops::script
