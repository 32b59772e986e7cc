#include "search_script.h"

#include <limits>

namespace attnops::script {
namespace {

constexpr const char* kPaddingSource = R"(
def real_positions(self, name: str, tokens: Tensor, lengths: Optional[Tensor],
                   mask: Optional[Tensor]) -> Optional[Tensor]:
    assert tokens.dim() == 2 and not tokens.is_floating_point(), (
        "{} must be integers of shape (batch, length), got shape {}".format(name, tokens.size()))
    is_real = mask
    if mask is not None:
        assert mask.size() == tokens.size(), (
            "{}_mask must have shape {}, got {}".format(name, tokens.size(), mask.size()))
        assert mask.dtype == self.bool_dtype, (
            "{}_mask must be bool, true at real positions".format(name))
    if lengths is not None:
        assert lengths.size() == [tokens.size(0)] and not lengths.is_floating_point(), (
            "{}_lengths must be {} integers, got {}".format(name, tokens.size(0), lengths))
        if lengths.is_cpu:
            assert bool(((lengths >= 0) & (lengths <= tokens.size(1))).all()), (
                "{}_lengths must be from 0 to {}, got {}".format(name, tokens.size(1), lengths))
        else:
            # Indexing checks them without a wait.
            lengths = torch.arange(tokens.size(1) + 1, device=tokens.device).index_select(0, lengths)
        within = torch.arange(tokens.size(1), device=tokens.device) < lengths.unsqueeze(1)
        is_real = within if mask is None else within & mask
    return is_real
)";

// csrc/nn/generation/search.cpp's beam, on tensors. Every source keeps all its rows to the end.
constexpr const char* kSearchSource = R"(
def check_search(self, start_token: int, end_token: Optional[int], max_length: int,
                 beam_size: int, length_penalty: float) -> None:
    assert not self.training or self.dropout == 0.0, (
        "generate needs dropout to be off, got training mode: call eval() first")
    last = self.target_vocab_size - 1
    assert 0 <= start_token and start_token <= last, (
        "start_token must be from 0 to {}, got {}".format(last, start_token))
    if end_token is not None:
        assert 0 <= end_token and end_token <= last, (
            "end_token must be from 0 to {}, got {}".format(last, end_token))
    assert 1 <= max_length and max_length <= 1048576, (
        "max_length must be from 1 to 1048576, got {}".format(max_length))
    assert 1 <= beam_size and beam_size <= 65536, (
        "beam_size must be from 1 to 65536, got {}".format(beam_size))
    assert 0.0 <= length_penalty and length_penalty <= 6.0, (
        "length_penalty must be from 0 to 6, got {}".format(length_penalty))

def follow_best(self, chosen: List[Tensor], parents: List[Tensor], weights: List[Tensor],
                lengths: Tensor, last_beams: Tensor,
                padding: int) -> Tuple[Tensor, Optional[Tensor]]:
    beam = last_beams
    for back in range(len(chosen)):
        step = len(chosen) - 1 - back
        beam = torch.where(lengths == step + 1, last_beams, beam)
        chosen[step] = chosen[step].gather(1, beam)
        beam = parents[step].gather(1, beam)
        if len(weights) > 0:
            weights[step] = weights[step].take_along_dim(beam.unsqueeze(2), 1)
    longest = int(lengths.max()) if lengths.numel() > 0 else 0
    is_real = torch.arange(longest, device=lengths.device) < lengths
    alignment: Optional[Tensor] = None
    if len(weights) > 0:
        alignment = torch.cat(weights, 1).narrow(1, 0, longest) * is_real.unsqueeze(2)
    return torch.where(is_real, torch.cat(chosen, 1).narrow(1, 0, longest), padding), alignment

def search(self, source: Tensor, start_token: int, end_token: Optional[int], max_length: int,
           beam_size: int, length_penalty: float, with_alignment: bool,
           source_lengths: Optional[Tensor], source_mask: Optional[Tensor]
           ) -> Tuple[Tensor, Tensor, Tensor, Optional[Tensor]]:
    self.check_search(start_token, end_token, max_length, beam_size, length_penalty)
    state = self.start(source, source_lengths, source_mask, beam_size, max_length)
    sources = source.size(0)
    first_rows = (torch.arange(sources, device=source.device) * beam_size).unsqueeze(1)
    lengths = first_rows.new_zeros([sources, beam_size])
    has_ended = lengths > 0
    log_probs = torch.full_like(lengths, self.impossible, dtype=self.float32)
    log_probs.select(1, 0).zero_()
    best_beams = first_rows * 0
    best_lengths = best_beams + 1
    best_scores = torch.full_like(best_beams, self.impossible, dtype=self.float32)
    tokens = lengths + start_token
    chosen: List[Tensor] = []
    parents: List[Tensor] = []
    weights: List[Tensor] = []
    for position in range(max_length):
        if position > 0 and beam_size > 1:
            self.reorder(state, (first_rows + parents[-1]).flatten(), position)
        logits, step_weights = self.step(tokens.reshape([sources * beam_size, 1]), state, position,
                                         source_lengths, source_mask, with_alignment)
        if step_weights is not None:
            weights.append(step_weights.detach().reshape([sources, beam_size, source.size(1)]))
        outputs = logits.size(-1)
        by_beam = logits.detach().reshape([sources, beam_size, outputs])
        totals = by_beam.log_softmax(2, torch.promote_types(logits.dtype, self.float32))
        if end_token is not None:
            totals.masked_fill_(has_ended.unsqueeze(2), self.impossible)
            totals.select(2, end_token).masked_fill_(has_ended, 0.0)
        totals = totals + log_probs.unsqueeze(2)
        lengths = lengths + has_ended.logical_not()
        ranked = totals
        if length_penalty > 0.0:
            ranked = totals / lengths.to(totals.dtype).pow(length_penalty).unsqueeze(2)
        scores, best = ranked.flatten(1).topk(beam_size, 1)
        assert not bool(scores.isnan().any()), (
            "the model's logits must be finite or -inf, got NaN or inf at step {}".format(position))
        tokens = best.remainder(outputs)
        chosen.append(tokens)
        parents.append(best.floor_divide(outputs))
        log_probs = totals.flatten(1).gather(1, best)
        lengths = lengths.gather(1, parents[-1])
        if end_token is not None:
            has_ended = (tokens == end_token) | (log_probs == self.impossible)
        if position + 1 < max_length:
            scores = torch.where(has_ended, scores, self.impossible)
        top_scores, top_beams = scores.max(1, True)
        stays = top_scores <= best_scores
        best_scores = torch.where(stays, best_scores, top_scores)
        best_lengths = torch.where(stays, best_lengths, lengths.gather(1, top_beams))
        best_beams = torch.where(stays, best_beams, top_beams)
        if end_token is not None:
            if bool((has_ended if length_penalty > 0.0 else has_ended.select(1, 0)).all()):
                break
    best_tokens, alignment = self.follow_best(chosen, parents, weights, best_lengths, best_beams,
                                              0 if end_token is None else end_token)
    return best_tokens, best_lengths.flatten(), best_scores.flatten(), alignment
)";

constexpr const char* kGenerateSource = R"(
def generate(self, source: Tensor, start_token: int, end_token: Optional[int], max_length: int,
             beam_size: int = 1, length_penalty: float = 0.0, with_alignment: bool = False,
             source_lengths: Optional[Tensor] = None, source_mask: Optional[Tensor] = None
             ) -> Tuple[Tensor, Tensor, Tensor, Optional[Tensor]]:
    return self.search(source, start_token, end_token, max_length, beam_size, length_penalty,
                       with_alignment, source_lengths, source_mask)
)";

}  // namespace

void define_padding(Builder& model) {
  model.set("bool_dtype", at::kBool).define(kPaddingSource);
}

void define_search(Builder& model, int64_t vocab_size) {
  model.set("target_vocab_size", vocab_size)
      .set("impossible", -std::numeric_limits<double>::infinity())
      .set("float32", at::kFloat)
      .define(kSearchSource);
}

void define_generate(Builder& model, int64_t vocab_size) {
  define_search(model, vocab_size);
  model.define(kGenerateSource);
}

}  // namespace attnops::script
