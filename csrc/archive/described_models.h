#pragma once

#include <functional>
#include <variant>

#include "archive/description.h"
#include "attnops/nn/encoder_decoder.h"
#include "attnops/nn/language_model.h"
#include "attnops/nn/recurrent_encoder_decoder.h"

// From a model to its description, and back.
namespace attnops::archive {

using Model = std::variant<nn::EncoderDecoder, nn::RecurrentEncoderDecoder, nn::LanguageModel>;

torch::nn::Module& module_of(Model& model);

/// Each part speaks for itself, since a user may have replaced it, or packed it on its own.
Description describe(Model model);

/// In eval mode, with parameters that have their shapes and no values yet.
Model build_unfilled(const Description& description);

/// Gives a matrix's packed copy at a precision.
using PackAt = std::function<at::Tensor(const nn::detail::Matrix&, std::string_view)>;

/// Packs each part at its described precision.
void pack_as_described(Model& model, const Description& description, const PackAt& pack);

}  // namespace attnops::archive
