#include <cmath>
#include <string>

#include "attnops/torchscript.h"
#include "nn/parts.h"
#include "padding_script.h"
#include "search_script.h"
#include "stack_script.h"

namespace attnops::script {
namespace {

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

def embed_vectors(self, source: Tensor, lengths: Optional[Tensor],
                  mask: Optional[Tensor]) -> Tuple[Tensor, Optional[Tensor], Optional[Tensor]]:
    assert source.dim() == 3 and source.size(2) == self.source_dim, (
        "source must be (batch, length, {}), got shape {}".format(self.source_dim, source.size()))
    if self.conv1_weight is not None:
        assert lengths is None and mask is None, (
            "with source_convolutions, the source takes no source_lengths and no source_mask")
        source = torch.conv1d(source.transpose(1, 2), self.conv1_weight, self.conv1_bias, [1], [1])
        source = torch.conv1d(torch.gelu(source), self.conv2_weight, self.conv2_bias, [2], [1])
        source = torch.gelu(source).transpose(1, 2)
    # Numbered from 1, so that padding takes a vector of zeros.
    places = torch.arange(1, source.size(1) + 1, device=source.device).expand([source.size(0), -1])
    places, counts, origins = self.compact("source", places, lengths, mask)
    x = torch.constant_pad_nd(source, [0, 0, 1, 0]).take_along_dim(places.unsqueeze(2), 1)
    if self.source_projection is not None:
        x = self.source_projection.forward(x)
    return x, counts, origins

def encode(self, source: Tensor, lengths: Optional[Tensor], mask: Optional[Tensor]) -> Tensor:
    if self.source_dim > 0:
        x, counts, origins = self.embed_vectors(source, lengths, mask)
    else:
        tokens, counts, origins = self.compact("source", source, lengths, mask)
        if self.source_embedding is None:
            x = self.target_embedding.forward(tokens, None) * self.embedding_scale
        else:
            x = self.source_embedding.forward(tokens, None) * self.embedding_scale
    x = self.source_positions.forward(x)
    if self.source_norm is not None:
        x = self.source_norm.forward(x)
    x = self.encoder.forward(torch.dropout(x, self.dropout, self.training), counts)
    return self.restore(x, origins)

def embed_target(self, target: Tensor) -> Tensor:
    x = self.target_embedding.forward(target, None) * self.embedding_scale
    x = self.target_positions.forward(x)
    if self.target_norm is not None:
        x = self.target_norm.forward(x)
    return torch.dropout(x, self.dropout, self.training)

def logits(self, x: Tensor) -> Tensor:
    if self.output is None:
        return attnops.linear(x / self.tied_divisor, self.target_embedding.weight, self.output_bias)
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
    x = self.decoder.forward(self.embed_target(tokens), memory, source_lengths, counts,
                             source_mask)
    return self.logits(self.restore(x, origins))
)";

}  // namespace
}  // namespace attnops::script

namespace attnops {

torch::jit::Module to_torchscript(const nn::EncoderDecoder& model) {
  nn::detail::check_tree(*model);
  const nn::EncoderDecoderOptions& options = model->options;
  const double root_of_width = std::sqrt(static_cast<double>(options.layer().embed_dim()));
  script::Builder twin(*model, "EncoderDecoder");
  twin.add_embeddings({"source_embedding", "target_embedding"});
  script::add_positions(twin, "source_positions");
  script::add_positions(twin, "target_positions");
  script::add_encoder(twin, "encoder", script::options_of(model->encoder), /*is_causal=*/false);
  script::add_decoder(twin, "decoder", script::options_of(model->decoder));
  if (options.embedding_norm()) {
    script::add_norm(twin, "source_norm", options.layer());
    script::add_norm(twin, "target_norm", options.layer());
  }
  twin.add_linears({"source_projection", "output"})
      .none_if_absent({"source_norm", "target_norm", "output_bias", "conv1_weight"})
      .set("source_dim", options.source_dim().value_or(0))
      .set("embedding_scale", options.scale_embeddings() ? root_of_width : 1.0)
      .set("tied_divisor",
           options.scale_embeddings() || !options.scale_tied_logits() ? 1.0 : root_of_width)
      .set("dropout", options.layer().dropout());
  script::define_padding(twin);
  script::define_search(twin.define(script::kTransformerSource), model);
  return twin.finish();
}

}  // namespace attnops
