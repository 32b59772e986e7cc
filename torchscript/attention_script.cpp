#include "attention_script.h"

#include "attnops/nn/multihead_attention.h"
#include "nn/layers/head_layout.h"
#include "nn/layers/positions.h"

namespace attnops::script {
namespace {

constexpr const char* kAttentionSource = R"(
def project(self, x: Tensor, part: int) -> Tensor:
    weight = self.in_proj_weight.split(self.part_rows)[part]
    if self.in_proj_bias is None:
        projected = attnops.linear(x, weight)
    else:
        projected = attnops.linear(x, weight, self.in_proj_bias.split(self.part_rows)[part])
    heads = projected.unflatten(2, [weight.size(0) // self.head_dim, self.head_dim])
    if self.qk_norm_eps is not None:
        if part < 2:
            gain = self.q_norm_weight if part == 0 else self.k_norm_weight
            heads = attnops.rms_norm(heads.to(gain.dtype), gain, self.qk_norm_eps).to(heads.dtype)
    if self.frequencies is not None:
        if part < 2:
            positions = torch.arange(x.size(1), device=x.device)
            angles = positions.reshape([x.size(1), 1, 1]) * self.frequencies.to(x.device)
            cos = angles.cos().to(heads.dtype)
            sin = angles.sin().to(heads.dtype)
            halves = heads.chunk(2, 3)
            heads = torch.cat(
                [halves[0] * cos - halves[1] * sin, halves[0] * sin + halves[1] * cos], 3)
    return heads.transpose(1, 2)

def bias_by_distance(self) -> Optional[Tensor]:
    if self.buckets is None:
        return self.relative_bias
    else:
        return self.relative_bias.index_select(1, self.buckets.to(self.relative_bias.device))

def slopes(self, query: Tensor) -> Optional[Tensor]:
    if self.alibi_slopes is None:
        return None
    else:
        slopes = self.alibi_slopes.to(query.device)
        return slopes if query.dtype == slopes.dtype else slopes.to(self.float32)

def attend(self, x: Tensor, keys: Tensor, values: Tensor, key_lengths: Optional[Tensor],
           key_mask: Optional[Tensor], is_causal: bool, query_lengths: Optional[Tensor]) -> Tensor:
    query = self.project(x, 0)
    mask: Optional[Tensor] = None
    if key_mask is not None:
        mask = key_mask.unsqueeze(1).unsqueeze(1)
    attended = attnops.attention(
        query, keys, values, mask, self.dropout if self.training else 0.0, is_causal,
        scale=self.scale, enable_gqa=True, score=self.score, score_weight=self.score_weight,
        window_left=self.window_left, window_right=self.window_right,
        relative_bias=self.bias_by_distance(), alibi_slopes=self.slopes(query),
        query_lengths=query_lengths, key_lengths=key_lengths)
    return self.out_proj.forward(attended.transpose(1, 2).flatten(2))
)";

}  // namespace

void add_attention(Builder& parent, const std::string& name) {
  Builder twin = parent.child(name, "MultiheadAttention");
  const nn::MultiheadAttentionOptions& options =
      twin.original().as<nn::MultiheadAttention>()->options;
  const nn::detail::HeadLayout layout(options);
  const nn::RelativePositionOptions& positions = options.positions();
  if (positions.kind() == nn::RelativePositions::kRotary) {
    twin.set("frequencies",
             nn::detail::rotary_angles(at::ones({}, at::kLong), layout.head_dim, positions));
  } else if (positions.kind() == nn::RelativePositions::kBuckets) {
    twin.set("buckets", nn::detail::distance_buckets(positions));
  } else if (positions.kind() == nn::RelativePositions::kAlibi) {
    twin.set("alibi_slopes", nn::detail::alibi_slopes(options.num_heads()));
  }
  twin.set("part_rows", std::vector(layout.outputs.begin(), layout.outputs.end()))
      .set("head_dim", layout.head_dim)
      .set("float32", at::kFloat)
      .set("dropout", options.dropout())
      .set("score", options.score())
      .set("scale", options.scale())
      .set("window_left", options.window_left())
      .set("window_right", options.window_right())
      .set("qk_norm_eps", options.qk_norm_eps())
      .none_if_absent({"in_proj_bias", "score_weight", "relative_bias", "frequencies", "buckets",
                       "alibi_slopes"})
      .add_linears({"out_proj"});
  parent.add(twin.define(kAttentionSource));
}

}  // namespace attnops::script
