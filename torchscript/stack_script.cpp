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
        return torch.rms_norm(x, self.weight.size(), self.weight, self.eps)
    return torch.layer_norm(x, self.weight.size(), self.weight, self.bias, self.eps)

def before(self, x: Tensor) -> Tensor:
    return self.forward(x) if self.norm_first else x

def after(self, x: Tensor, block_output: Tensor) -> Tensor:
    total = x + torch.dropout(block_output, self.dropout, self.training)
    return total if self.norm_first else self.forward(total)
)";

constexpr const char* kPositionsSource = R"(
def at(self, x: Tensor, positions: Tensor) -> Tensor:
    if self.weight is not None:
        x = x + torch.embedding(self.weight, positions)
    if self.frequencies is not None:
        angles = positions.unsqueeze(2) * self.frequencies.to(x.device)
        waves = torch.stack([angles.sin(), angles.cos()], 3).flatten(2)
        x = x + waves.narrow(2, 0, x.size(2)).to(x.dtype)
    return x

def forward(self, x: Tensor, offset: int) -> Tensor:
    if self.weight is not None:
        assert offset + x.size(1) <= self.weight.size(0), (
            "learned positions must end within max_length ({}), got {} positions from {}".format(
                self.weight.size(0), x.size(1), offset))
    return self.at(x, torch.arange(offset, offset + x.size(1), device=x.device).unsqueeze(0))
)";

constexpr const char* kLayerSource = R"(
def activate(self, x: Tensor) -> Tensor:
    if self.activation == "gelu":
        return torch.gelu(x)
    if self.activation == "gelu_tanh":
        return torch.gelu(x, approximate="tanh")
    if self.activation == "silu":
        return torch.silu(x)
    return torch.relu(x)

def feed_forward(self, x: Tensor) -> Tensor:
    hidden = self.linear1.forward(x)
    if self.gated:
        halves = hidden.chunk(2, 2)
        hidden = self.activate(halves[0]) * halves[1]
    else:
        hidden = self.activate(hidden)
    return self.linear2.forward(torch.dropout(hidden, self.dropout, self.training))

def attend_to_self(self, x: Tensor, lengths: Optional[Tensor], is_causal: bool) -> Tensor:
    y = self.norm1.before(x)
    keys = self.self_attn.project(y, 1, 0)
    values = self.self_attn.project(y, 2, 0)
    attended = self.self_attn.attend(y, keys, values, lengths, None, is_causal, 0, False, lengths)
    return self.norm1.after(x, attended[0])

def attend_to_past(self, x: Tensor, state: List[Tensor], position: int,
                   is_real: Optional[Tensor]) -> Tensor:
    y = self.norm1.before(x)
    for part in range(2):
        added = self.self_attn.project(y, part + 1, position).detach()
        state[part].narrow(2, position, x.size(1)).copy_(added)
    keys = state[0].narrow(2, 0, position + x.size(1))
    values = state[1].narrow(2, 0, position + x.size(1))
    attended = self.self_attn.attend(y, keys, values, None, is_real, True, position, False)
    return self.norm1.after(x, attended[0])
)";

constexpr const char* kEncoderLayerSource = R"(
def finish(self, x: Tensor) -> Tensor:
    return self.norm2.after(x, self.feed_forward(self.norm2.before(x)))

def forward(self, source: Tensor, lengths: Optional[Tensor], is_causal: bool = False) -> Tensor:
    return self.finish(self.attend_to_self(source, lengths, is_causal))
)";

// A layer's state is four tensors: its own keys and values, then the memory's.
constexpr const char* kDecoderLayerSource = R"(
def finish(self, x: Tensor, keys: Tensor, values: Tensor, lengths: Optional[Tensor],
           mask: Optional[Tensor], with_weights: bool,
           query_lengths: Optional[Tensor]) -> Tuple[Tensor, Optional[Tensor]]:
    attended, weights = self.multihead_attn.attend(
        self.norm2.before(x), keys, values, lengths, mask, False, 0, with_weights, query_lengths)
    x = self.norm2.after(x, attended)
    return self.norm3.after(x, self.feed_forward(self.norm3.before(x))), weights

def forward(self, target: Tensor, memory: Tensor, source_lengths: Optional[Tensor],
            target_lengths: Optional[Tensor], source_mask: Optional[Tensor]) -> Tensor:
    x = self.attend_to_self(target, target_lengths, True)
    keys = self.multihead_attn.project(memory, 1, 0)
    values = self.multihead_attn.project(memory, 2, 0)
    return self.finish(x, keys, values, source_lengths, source_mask, False, target_lengths)[0]

def start(self, memory: Tensor, beams: int, capacity: int) -> List[Tensor]:
    keys = self.multihead_attn.project(memory, 1, 0).detach().contiguous()
    values = self.multihead_attn.project(memory, 2, 0).detach().contiguous()
    shape = [keys.size(0) * beams, keys.size(1), capacity, keys.size(3)]
    return [keys.new_empty(shape), values.new_empty(shape), keys, values]

def step(self, x: Tensor, state: List[Tensor], position: int, lengths: Optional[Tensor],
         mask: Optional[Tensor], with_weights: bool) -> Tuple[Tensor, Optional[Tensor]]:
    x = self.attend_to_past(x, state, position, None)
    return self.finish(x, state[2], state[3], lengths, mask, with_weights, None)
)";

/// `options` are those of its layer, which say where it applies.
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
  layers.add(layer.set("activation", nn::detail::name_of(options.activation()))
                 .set("gated", options.gated())
                 .set("dropout", options.dropout())
                 .define(kLayerSource)
                 .define(is_decoder ? kDecoderLayerSource : kEncoderLayerSource));
}

}  // namespace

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

Builder start_stack(const Builder& model, const std::string& name, const nn::StackOptions& options,
                    bool is_decoder) {
  Builder stack = model.child(name, is_decoder ? "Decoder" : "Encoder");
  Builder layers = stack.child("layers", "Layers");
  for (int64_t index = 0; index < options.num_layers(); ++index) {
    add_layer(layers, index, is_decoder);
  }
  TORCH_CHECK(options.final_norm(), "attnops::to_torchscript: the ", name,
              " must have a final norm, got final_norm=false");
  add_norm(stack.add(layers), "norm", options.layer());
  return stack;
}

std::string for_each_layer(const nn::StackOptions& options, std::string_view statement,
                           int64_t tensors) {
  std::string lines;
  for (int64_t index = 0; index < options.num_layers(); ++index) {
    lines +=
        "\n    " +
        fmt::format(
            fmt::runtime(statement),
            fmt::arg("layer", fmt::format(R"(getattr(self.layers, "{}"))", index)),
            fmt::arg("state", fmt::format("state[{}:{}]", tensors * index, tensors * (index + 1))),
            fmt::arg("is_last", index + 1 == options.num_layers() ? "True" : "False"));
  }
  return lines;
}

}  // namespace attnops::script
