#include "attnops/torchscript.h"
#include "nn/parts.h"
#include "padding_script.h"
#include "stack_script.h"

namespace attnops::script {
namespace {

constexpr const char* kTokenEncoderSource = R"(
def forward(self, tokens: Tensor, lengths: Optional[Tensor] = None,
            types: Optional[Tensor] = None) -> Tensor:
    is_real = self.real_positions("tokens", tokens, lengths, None)
    assert tokens.size(1) <= self.max_length, (
        "tokens must have at most {} positions, got shape {}".format(
            self.max_length, tokens.size()))
    positions = torch.arange(tokens.size(1), device=tokens.device)
    if self.padding_token is not None:
        counts = tokens != self.padding_token
        positions = counts.cumsum(1) * counts + self.padding_token
    kinds = self.type_embedding.weight[0]
    if types is not None:
        assert types.size() == tokens.size(), (
            "types must have the shape of tokens ({}), got {}".format(tokens.size(), types.size()))
        kinds = self.type_embedding.forward(types, is_real)
    x = self.embedding.forward(tokens, is_real) + kinds
    x = self.norm.forward(x + self.position_embedding.forward(positions, None))
    return self.stack.forward(torch.dropout(x, self.dropout, self.training), lengths)
)";

}  // namespace
}  // namespace attnops::script

torch::jit::Module attnops::to_torchscript(const nn::TokenEncoder& model) {
  nn::detail::check_tree(*model);
  script::Builder twin(*model, "TokenEncoder");
  twin.add_embeddings({"embedding", "position_embedding", "type_embedding"});
  script::add_norm(twin, "norm", model->options.layer());
  script::add_encoder(twin, "stack", script::options_of(model->stack), /*is_causal=*/false);
  twin.set("max_length", model->max_length())
      .set("padding_token", model->options.padding_token())
      .set("dropout", model->options.layer().dropout());
  script::define_padding(twin);
  return twin.define(script::kTokenEncoderSource).finish();
}
