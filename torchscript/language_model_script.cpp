#include <fmt/format.h>

#include "attnops/torchscript.h"
#include "nn/networks/embeddings.h"
#include "nn/parts.h"
#include "search_script.h"
#include "stack_script.h"

namespace attnops::script {
namespace {

// A search moves each prompt to the end of its row, so that all rows grow at one place. Its state
// is each layer's keys and values, then each row's last token of the prompt, where that row is
// real for as far as it may grow, and a vector as long as the prompts without their last tokens.
constexpr const char* kLanguageModelSource = R"(
def logits(self, x: Tensor) -> Tensor:
    if self.output is None:
        return torch.linear(x, self.embedding.weight)
    else:
        return self.output.forward(x)

def forward(self, tokens: Tensor, lengths: Optional[Tensor] = None) -> Tensor:
    x = self.embedding.forward(tokens, self.real_positions("tokens", tokens, lengths, None))
    x = self.positions.forward(x * self.embedding_scale, 0)
    return self.logits(self.stack.forward(torch.dropout(x, self.dropout, self.training), lengths))

def extend(self, tokens: Tensor, state: List[Tensor], place: int, is_real: Tensor) -> Tensor:
    is_real = is_real.narrow(1, 0, place + tokens.size(1))
    positions = (is_real.cumsum(1) - 1).clamp_min(0).narrow(1, place, tokens.size(1))
    x = self.embedding.forward(tokens, is_real.narrow(1, place, tokens.size(1)))
    x = self.positions.at(x * self.embedding_scale, positions)
    return self.stack.step(x, state, place, is_real)

def start(self, prompts: Tensor, lengths: Optional[Tensor], mask: Optional[Tensor], beams: int,
          capacity: int) -> List[Tensor]:
    self.real_positions("prompts", prompts, lengths, None)
    width = prompts.size(1)
    counts = prompts.new_full([prompts.size(0)], width) if lengths is None else lengths
    assert width > 0 and bool((counts > 0).all()), (
        "each prompt's length must be positive, got {}".format(counts))
    if self.positions.weight is not None:
        assert bool((counts + capacity - 1 <= self.positions.weight.size(0)).all()), (
            "a prompt and max_tokens must fit the learned positions ({}), got {} and {}".format(
                self.positions.weight.size(0), int(counts.max()), capacity))
    places = torch.arange(width + capacity, device=prompts.device) + (counts - width).unsqueeze(1)
    moved = prompts.gather(1, places.narrow(1, 0, width).clamp_min(0))
    state = self.stack.start(self.embedding.weight, prompts.size(0), width + capacity)
    self.extend(moved.narrow(1, 0, width - 1), state, 0, places >= 0)
    state.append(moved.narrow(1, width - 1, 1))
    state.append(places >= 0)
    if beams > 1:
        state = [part.repeat_interleave(beams, 0) for part in state]
    state.append(torch.zeros([width - 1]))
    return state

def step(self, tokens: Tensor, state: List[Tensor], position: int, lengths: Optional[Tensor],
         mask: Optional[Tensor], with_weights: bool) -> Tuple[Tensor, Optional[Tensor]]:
    place = state[-1].size(0) + position
    x = self.extend(state[-3] if position == 0 else tokens, state, place, state[-2])
    return self.logits(x), None

def reorder(self, state: List[Tensor], rows: Tensor, length: int) -> None:
    for past in state[:-3]:
        filled = past.narrow(2, 0, state[-1].size(0) + length)
        filled.copy_(filled.index_select(0, rows))
)";

constexpr const char* kContinueSource = R"(
def generate(self, prompts: Tensor, end_token: Optional[int], max_tokens: int, beam_size: int = 1,
             length_penalty: float = 0.0,
             lengths: Optional[Tensor] = None) -> Tuple[Tensor, Tensor, Tensor]:
    assert 1 <= max_tokens and max_tokens <= 1048576, (
        "max_tokens must be from 1 to 1048576, got {}".format(max_tokens))
    best = self.search(prompts, 0, end_token, max_tokens, beam_size, length_penalty, False,
                       lengths, None)
    return best[0], best[1], best[2]
)";

void add_causal_stack(Builder& model, const nn::StackOptions& options) {
  const std::string source = fmt::format(
      R"(
def forward(self, x: Tensor, lengths: Optional[Tensor]) -> Tensor:{}
    return self.norm.forward(x)

def start(self, table: Tensor, rows: int, capacity: int) -> List[Tensor]:
    none = table.new_empty([0, 0, table.size(1)])
    samples: List[Tensor] = []{}
    return [x.new_zeros([rows, x.size(1), capacity, x.size(3)]) for x in samples]

def step(self, x: Tensor, state: List[Tensor], place: int, is_real: Tensor) -> Tensor:{}
    return self.norm.forward(x)
)",
      for_each_layer(options, "x = {layer}.forward(x, lengths, True)"),
      for_each_layer(options, "samples.extend([{layer}.self_attn.project(none, 1, 0)] * 2)"),
      for_each_layer(options,
                     "x = {layer}.finish({layer}.attend_to_past(x, {state}, place, is_real))",
                     /*tensors=*/2));
  model.add(start_stack(model, "stack", options, /*is_decoder=*/false).define(source));
}

}  // namespace
}  // namespace attnops::script

torch::jit::Module attnops::to_torchscript(const nn::LanguageModel& model) {
  nn::detail::check_tree(*model);
  const nn::LanguageModelOptions& options = model->options;
  script::Builder twin(*model, "LanguageModel");
  twin.add_embeddings({"embedding"});
  script::add_positions(twin, "positions");
  script::add_causal_stack(twin, script::options_of(model->stack));
  twin.add_linears({"output"})
      .set("embedding_scale",
           options.scale_embeddings() ? nn::detail::root_of_width(options.layer()) : 1.0)
      .set("dropout", options.layer().dropout());
  script::define_padding(twin);
  script::define_search(twin.define(script::kLanguageModelSource),
                        model->embedding->weight.size(0));
  return twin.define(script::kContinueSource).finish();
}
