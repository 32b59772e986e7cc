#include "attnops/torchscript.h"
#include "nn/networks/embeddings.h"
#include "nn/parts.h"
#include "padding_script.h"
#include "search_script.h"
#include "stack_script.h"

namespace attnops::script {
namespace {

constexpr const char* kLanguageModelSource = R"(
def logits(self, x: Tensor) -> Tensor:
    if self.output is None:
        return attnops.linear(x, self.embedding.weight)
    else:
        return self.output.forward(x)

def forward(self, tokens: Tensor, lengths: Optional[Tensor] = None) -> Tensor:
    x = self.embedding.forward(tokens, self.real_positions("tokens", tokens, lengths, None))
    x = self.positions.forward(x * self.embedding_scale)
    return self.logits(self.stack.forward(torch.dropout(x, self.dropout, self.training), lengths))
)";

}  // namespace
}  // namespace attnops::script

torch::jit::Module attnops::to_torchscript(const nn::LanguageModel& model) {
  nn::detail::check_tree(*model);
  const nn::LanguageModelOptions& options = model->options;
  script::Builder twin(*model, "LanguageModel");
  twin.add_embeddings({"embedding"});
  script::add_positions(twin, "positions");
  script::add_encoder(twin, "stack", script::options_of(model->stack), /*is_causal=*/true);
  twin.add_linears({"output"})
      .set("embedding_scale",
           options.scale_embeddings() ? nn::detail::root_of_width(options.layer()) : 1.0)
      .set("dropout", options.layer().dropout());
  script::define_padding(twin);
  script::define_search(twin.define(script::kLanguageModelSource), model);
  return twin.finish();
}
