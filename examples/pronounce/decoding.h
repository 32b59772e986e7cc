#pragma once

#include <vector>

#include "attnops/nn/encoder_decoder.h"
#include "pronounce/vocabulary.h"

namespace pronounce {

/// Each word's phonemes, taking the likeliest token at every step. Leaves the model in eval mode.
std::vector<Tokens> decode_greedily(attnops::nn::EncoderDecoder& model,
                                    const std::vector<Tokens>& words);

}  // namespace pronounce
