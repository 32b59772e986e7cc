#pragma once

#include <torch/csrc/jit/api/module.h>

#include "attnops/export.h"
#include "attnops/nn/encoder_decoder.h"
#include "attnops/nn/language_model.h"
#include "attnops/nn/recurrent_encoder_decoder.h"
#include "attnops/nn/token_encoder.h"

namespace attnops {

/// The model as a TorchScript module in eval mode, with a copy of its parameters under the same
/// names, into which any adapters are merged. `save` writes it to an archive, which needs only
/// LibTorch and the attnops library. Its `generate` and `search` are the model's own, at the
/// precision at which the model is packed. docs/reference/torchscript.md gives their further
/// arguments, for sampling and rules.
///
///     forward(source, target, source_lengths=None, target_lengths=None, source_mask=None,
///             target_mask=None) -> logits
///     generate(source, start_token, end_token, max_length, beam_size=1, length_penalty=0.0,
///              with_alignment=False, source_lengths=None, source_mask=None, ...)
///         -> (tokens, lengths, scores, alignment or None)
///     search(source, prompts, max_tokens, end_tokens=None, num_outputs=1, ...)
///         -> the same, with num_outputs of each
ATTNOPS_API torch::jit::Module to_torchscript(const nn::EncoderDecoder& model);
ATTNOPS_API torch::jit::Module to_torchscript(const nn::RecurrentEncoderDecoder& model);

///     forward(tokens, lengths=None) -> logits
///     generate(prompts, end_token, max_tokens, beam_size=1, length_penalty=0.0, lengths=None,
///              ...) -> (tokens, lengths, scores)
///     search(prompts, max_tokens, end_tokens=None, num_outputs=1, ...)
///         -> the same, with num_outputs of each
ATTNOPS_API torch::jit::Module to_torchscript(const nn::LanguageModel& model);

///     forward(tokens, lengths=None, types=None) -> features
ATTNOPS_API torch::jit::Module to_torchscript(const nn::TokenEncoder& model);

}  // namespace attnops
