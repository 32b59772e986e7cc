#include <fmt/format.h>

#include <cmath>
#include <string>

#include "attention_script.h"
#include "attnops/torchscript.h"
#include "nn/assembly.h"
#include "nn/positions.h"
#include "nn/printing.h"
#include "script_builder.h"
#include "search_script.h"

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
def forward(self, x: Tensor, offset: int) -> Tensor:
    if self.weight is not None:
        assert offset + x.size(1) <= self.weight.size(0), (
            "learned positions must end within max_length ({}), got {} positions from {}".format(
                self.weight.size(0), x.size(1), offset))
        x = x + self.weight.narrow(0, offset, x.size(1))
    if self.frequencies is not None:
        positions = torch.arange(offset, offset + x.size(1), device=x.device)
        angles = positions.unsqueeze(1) * self.frequencies.to(x.device)
        waves = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
        x = x + waves.narrow(1, 0, x.size(2)).to(x.dtype)
    return x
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
)";

constexpr const char* kEncoderLayerSource = R"(
def forward(self, source: Tensor, lengths: Optional[Tensor]) -> Tensor:
    x = self.attend_to_self(source, lengths, False)
    return self.norm2.after(x, self.feed_forward(self.norm2.before(x)))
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
    y = self.norm1.before(x)
    state[0].narrow(2, position, 1).copy_(self.self_attn.project(y, 1, position).detach())
    state[1].narrow(2, position, 1).copy_(self.self_attn.project(y, 2, position).detach())
    keys = state[0].narrow(2, 0, position + 1)
    values = state[1].narrow(2, 0, position + 1)
    attended = self.self_attn.attend(y, keys, values, None, None, True, position, False)
    x = self.norm1.after(x, attended[0])
    return self.finish(x, state[2], state[3], lengths, mask, with_weights, None)
)";

constexpr const char* kTransformerSource = R"(
def compact(self, name: str, tokens: Tensor, lengths: Optional[Tensor],
            mask: Optional[Tensor]) -> Tuple[Tensor, Optional[Tensor], Optional[Tensor]]:
    is_real = self.real_positions(name, tokens, lengths, mask)
    origins: Optional[Tensor] = None
    if is_real is not None:
        tokens = tokens * is_real
        if mask is not None:
            origins = (is_real * 1).argsort(stable=True, dim=1, descending=True)
            tokens = tokens.gather(1, origins)
            lengths = is_real.sum(1)
    return tokens, lengths, origins

def restore(self, x: Tensor, origins: Optional[Tensor]) -> Tensor:
    return x if origins is None else x.take_along_dim(origins.argsort(1).unsqueeze(2), 1)

def encode(self, source: Tensor, lengths: Optional[Tensor], mask: Optional[Tensor]) -> Tensor:
    tokens, counts, origins = self.compact("source", source, lengths, mask)
    if self.source_embedding is None:
        x = self.target_embedding.forward(tokens, None)
    else:
        x = self.source_embedding.forward(tokens, None)
    x = self.source_positions.forward(x * self.embedding_scale, 0)
    x = self.encoder.forward(torch.dropout(x, self.dropout, self.training), counts)
    return self.restore(x, origins)

def embed_target(self, target: Tensor, offset: int) -> Tensor:
    x = self.target_embedding.forward(target, None) * self.embedding_scale
    return torch.dropout(self.target_positions.forward(x, offset), self.dropout, self.training)

def logits(self, x: Tensor) -> Tensor:
    if self.output is None:
        return torch.linear(x / self.tied_divisor, self.target_embedding.weight)
    else:
        return self.output.forward(x)

def forward(self, source: Tensor, target: Tensor, source_lengths: Optional[Tensor] = None,
            target_lengths: Optional[Tensor] = None, source_mask: Optional[Tensor] = None,
            target_mask: Optional[Tensor] = None) -> Tensor:
    memory = self.encode(source, source_lengths, source_mask)
    tokens, counts, origins = self.compact("target", target, target_lengths, target_mask)
    assert target.size(0) == source.size(0), (
        "target must have the batch size of source ({}), got shape {}".format(
            source.size(0), target.size()))
    x = self.decoder.forward(self.embed_target(tokens, 0), memory, source_lengths, counts,
                             source_mask)
    return self.logits(self.restore(x, origins))

def start(self, source: Tensor, lengths: Optional[Tensor], mask: Optional[Tensor], beams: int,
          capacity: int) -> List[Tensor]:
    if self.target_positions.weight is not None:
        assert capacity <= self.target_positions.weight.size(0), (
            "max_length must be within the learned positions ({}), got {}".format(
                self.target_positions.weight.size(0), capacity))
    return self.decoder.start(self.encode(source, lengths, mask).detach(), beams, capacity)

def step(self, tokens: Tensor, state: List[Tensor], position: int, lengths: Optional[Tensor],
         mask: Optional[Tensor], with_weights: bool) -> Tuple[Tensor, Optional[Tensor]]:
    x, weights = self.decoder.step(self.embed_target(tokens, position), state, position,
                                   lengths, mask, with_weights)
    return self.logits(x), weights

def reorder(self, state: List[Tensor], rows: Tensor, length: int) -> None:
    for index in range(len(state)):
        if index % 4 < 2:
            filled = state[index].narrow(2, 0, length)
            filled.copy_(filled.index_select(0, rows))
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

/// A stack's children, and no methods yet.
Builder start_stack(const Builder& model, const nn::StackOptions& options, bool is_decoder) {
  Builder stack =
      is_decoder ? model.child("decoder", "Decoder") : model.child("encoder", "Encoder");
  Builder layers = stack.child("layers", "Layers");
  for (int64_t index = 0; index < options.num_layers(); ++index) {
    add_layer(layers, index, is_decoder);
  }
  TORCH_CHECK(options.final_norm(), "attnops::to_torchscript: the ", is_decoder ? "de" : "en",
              "coder must have a final norm, got final_norm=false");
  add_norm(stack.add(layers), "norm", options.layer());
  return stack;
}

/// A line of source for each layer: each is of its own type, so no loop can run over them.
std::string for_each_layer(const nn::StackOptions& options, std::string_view statement) {
  std::string lines;
  for (int64_t index = 0; index < options.num_layers(); ++index) {
    lines += "\n    " +
             fmt::format(fmt::runtime(statement),
                         fmt::arg("layer", fmt::format(R"(getattr(self.layers, "{}"))", index)),
                         fmt::arg("state", fmt::format("state[{}:{}]", 4 * index, 4 * index + 4)),
                         fmt::arg("is_last", index + 1 == options.num_layers() ? "True" : "False"));
  }
  return lines;
}

/// With the layers that a user has added to its list.
template <typename Stack>
nn::StackOptions options_of(const Stack& stack) {
  return nn::StackOptions(stack->options).num_layers(std::ssize(*stack->layers));
}

void add_encoder(Builder& model, const nn::StackOptions& options) {
  model.add(start_stack(model, options, /*is_decoder=*/false)
                .define(fmt::format(R"(
def forward(self, x: Tensor, lengths: Optional[Tensor]) -> Tensor:{}
    return self.norm.forward(x)
)",
                                    for_each_layer(options, "x = {layer}.forward(x, lengths)"))));
}

void add_decoder(Builder& model, const nn::StackOptions& options) {
  const std::string source = fmt::format(
      R"(
def forward(self, x: Tensor, memory: Tensor, source_lengths: Optional[Tensor],
            target_lengths: Optional[Tensor], source_mask: Optional[Tensor]) -> Tensor:{}
    return self.norm.forward(x)

def start(self, memory: Tensor, beams: int, capacity: int) -> List[Tensor]:
    state: List[Tensor] = []{}
    return state

def step(self, x: Tensor, state: List[Tensor], position: int, lengths: Optional[Tensor],
         mask: Optional[Tensor], with_weights: bool) -> Tuple[Tensor, Optional[Tensor]]:{}
    return self.norm.forward(x), weights
)",
      for_each_layer(options,
                     "x = {layer}.forward(x, memory, source_lengths, target_lengths, source_mask)"),
      for_each_layer(options, "state.extend({layer}.start(memory, beams, capacity))"),
      for_each_layer(options,
                     "x, weights = {layer}.step(x, {state}, position, lengths, mask, "
                     "with_weights and {is_last})"));
  model.add(start_stack(model, options, /*is_decoder=*/true).define(source));
}

}  // namespace
}  // namespace attnops::script

namespace attnops {

torch::jit::Module to_torchscript(const nn::EncoderDecoder& model) {
  nn::detail::Assembly::check_tree(*model);
  const nn::EncoderDecoderOptions& options = model->options;
  const double root_of_width = std::sqrt(static_cast<double>(options.layer().embed_dim()));
  script::Builder twin(*model, "EncoderDecoder");
  twin.add_embeddings({"source_embedding", "target_embedding"});
  script::add_positions(twin, "source_positions");
  script::add_positions(twin, "target_positions");
  script::add_encoder(twin, script::options_of(model->encoder));
  script::add_decoder(twin, script::options_of(model->decoder));
  twin.add_linears({"output"})
      .set("embedding_scale", options.scale_embeddings() ? root_of_width : 1.0)
      .set("tied_divisor", options.scale_embeddings() ? 1.0 : root_of_width)
      .set("dropout", options.layer().dropout());
  script::define_padding(twin);
  script::define_search(twin.define(script::kTransformerSource),
                        model->target_embedding->weight.size(0));
  return twin.finish();
}

}  // namespace attnops
