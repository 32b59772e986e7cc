#include "attention_script.h"
#include "attnops/torchscript.h"
#include "nn/parts.h"
#include "padding_script.h"
#include "script_builder.h"
#include "search_script.h"

namespace attnops::script {
namespace {

constexpr const char* kCellSource = R"(
def forward(self, x: Tensor, state: Tensor, is_real: Optional[Tensor], position: int) -> Tensor:
    after = torch.gru_cell(x, state, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
    after = after.to(state.dtype)
    if is_real is not None:
        after = torch.where(is_real.narrow(1, position, 1), after, state)
    return after
)";

// The state is the decoder's, the fixed context and, with a score, the memory's keys and values.
constexpr const char* kRecurrentSource = R"(
def stack_steps(self, steps: List[Tensor], like: Tensor) -> Tensor:
    if len(steps) == 0:
        return like.new_zeros([like.size(0), 0, like.size(1)])
    return torch.stack(steps, 1)

def encode(self, source: Tensor, lengths: Optional[Tensor],
           mask: Optional[Tensor]) -> List[Tensor]:
    is_real = self.real_positions("source", source, lengths, mask)
    embedded = self.source_embedding.forward(source, is_real)
    inputs = torch.dropout(embedded, self.dropout, self.training).unbind(1)
    ahead = self.bridge.weight.new_zeros([source.size(0), self.bridge.weight.size(0) // 2])
    behind = ahead
    forward_states: List[Tensor] = []
    backward_states: List[Tensor] = []
    for first in range(len(inputs)):
        last = len(inputs) - 1 - first
        ahead = self.forward_encoder.forward(inputs[first], ahead, is_real, first)
        behind = self.backward_encoder.forward(inputs[last], behind, is_real, last)
        forward_states.append(ahead)
        backward_states.append(behind)
    backward_states.reverse()
    summary = torch.cat([ahead, behind], 1)
    state = [self.bridge.forward(summary).tanh().to(summary.dtype), summary]
    if self.attention is not None:
        memory = torch.cat(
            [self.stack_steps(forward_states, ahead), self.stack_steps(backward_states, behind)], 2)
        state.append(self.attention.project(memory, 1).contiguous())
        state.append(self.attention.project(memory, 2).contiguous())
    return state

def decode(self, target: Tensor, is_real: Optional[Tensor], state: List[Tensor],
           lengths: Optional[Tensor], mask: Optional[Tensor]) -> Tensor:
    embedded = self.target_embedding.forward(target, is_real)
    embedded = torch.dropout(embedded, self.dropout, self.training)
    states: List[Tensor] = []
    contexts: List[Tensor] = []
    for x in embedded.unbind(1):
        if self.attention is None:
            context = state[1]
        else:
            attended = self.attention.attend(
                state[0].unsqueeze(1), state[2], state[3], lengths, mask, False, None)
            context = attended.squeeze(1)
        state[0] = self.decoder.forward(torch.cat([x, context], 1), state[0], is_real, len(states))
        states.append(state[0])
        contexts.append(context)
    features = torch.cat(
        [self.stack_steps(states, state[0]), self.stack_steps(contexts, state[0]), embedded], 2)
    hidden = torch.dropout(self.readout.forward(features).tanh(), self.dropout, self.training)
    return self.output.forward(hidden)

def forward(self, source: Tensor, target: Tensor, source_lengths: Optional[Tensor] = None,
            target_lengths: Optional[Tensor] = None, source_mask: Optional[Tensor] = None,
            target_mask: Optional[Tensor] = None) -> Tensor:
    state = self.encode(source, source_lengths, source_mask)
    is_real = self.real_positions("target", target, target_lengths, target_mask)
    assert target.size(0) == source.size(0), (
        "target must have the batch size of source ({}), got shape {}".format(
            source.size(0), target.size()))
    return self.decode(target, is_real, state, source_lengths, source_mask)
)";

void add_cell(Builder& model, const char* name) {
  model.add(
      model.child(name, "GRUCell").none_if_absent({"bias_ih", "bias_hh"}).define(kCellSource));
}

}  // namespace
}  // namespace attnops::script

namespace attnops {

torch::jit::Module to_torchscript(const nn::RecurrentEncoderDecoder& model) {
  nn::detail::check_tree(*model);
  script::Builder twin(*model, "RecurrentEncoderDecoder");
  twin.add_embeddings({"source_embedding", "target_embedding"});
  script::add_cell(twin, "forward_encoder");
  script::add_cell(twin, "backward_encoder");
  twin.add_linears({"bridge"});
  if (model->options.score()) {
    script::add_attention(twin, "attention");
  }
  script::add_cell(twin, "decoder");
  twin.add_linears({"readout", "output"})
      .none_if_absent({"attention"})
      .set("dropout", model->options.dropout());
  script::define_padding(twin);
  script::define_search(twin.define(script::kRecurrentSource), model);
  return twin.finish();
}

}  // namespace attnops
