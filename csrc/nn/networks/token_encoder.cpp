#include "attnops/nn/token_encoder.h"

#include <utility>

#include "nn/layers/dropout.h"
#include "nn/layers/options.h"
#include "nn/networks/embeddings.h"
#include "nn/networks/tokens.h"
#include "nn/parts.h"
#include "torch_internals/tracing.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kTokenEncoderChecks("TokenEncoder");

}  // namespace

TokenEncoderImpl::TokenEncoderImpl(TokenEncoderOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  TokenEncoderImpl::reset();
}

void TokenEncoderImpl::reset() {
  const LayerOptions& layer = options.layer();
  kTokenEncoderChecks.positive("vocab_size", options.vocab_size());
  kTokenEncoderChecks.positive("num_layers", options.num_layers());
  kTokenEncoderChecks.positive("num_positions", options.num_positions());
  kTokenEncoderChecks.positive("num_types", options.num_types());
  kTokenEncoderChecks.within("padding_token", options.padding_token(), 0,
                             options.num_positions() - 2);
  detail::check_options(kTokenEncoderChecks, layer);

  const auto add_table = [&](const char* name, int64_t rows) {
    return register_module(name, detail::make_embedding(rows, layer, /*is_small=*/true));
  };
  embedding = add_table("embedding", options.vocab_size());
  position_embedding = add_table("position_embedding", options.num_positions());
  type_embedding = add_table("type_embedding", options.num_types());
  norm = register_module("norm", Norm(layer));
  stack = register_module(
      "stack", Encoder(StackOptions(layer, options.num_layers()).final_norm(layer.norm_first())));
}

void TokenEncoderImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::TokenEncoder(vocab_size=" << options.vocab_size() << ")";
}

int64_t TokenEncoderImpl::max_length() const {
  return position_embedding->weight.size(0) - (options.padding_token().value_or(-1) + 1);
}

at::Tensor TokenEncoderImpl::forward(const at::Tensor& tokens, const at::Tensor& lengths,
                                     const at::Tensor& types) {
  check_parts();
  const at::Tensor no_mask;
  const detail::Padding padding{{"lengths", lengths}, {"", no_mask}};
  const at::Tensor rows =
      detail::checked_tokens(kTokenEncoderChecks, {"tokens", tokens}, padding, embedding->weight)
          .rows;
  kTokenEncoderChecks.require(tokens.size(1) <= max_length(), "tokens must have at most ",
                              max_length(), " positions, got shape ", tokens.sizes());
  at::Tensor positions = torch_internals::indices_along(tokens, 1);
  if (const std::optional<int64_t> skipped = options.padding_token()) {
    const at::Tensor counts = rows != *skipped;
    positions = counts.cumsum(1) * counts + *skipped;
  }
  at::Tensor kinds = type_embedding->weight[0];
  if (types.defined()) {
    kTokenEncoderChecks.require(types.sizes() == tokens.sizes(), "types must have the shape of ",
                                "tokens (", tokens.sizes(), "), got ", types.sizes());
    kinds = type_embedding(detail::checked_tokens(kTokenEncoderChecks, {"types", types}, padding,
                                                  type_embedding->weight)
                               .rows);
  }
  const at::Tensor x = norm(embedding(rows) + kinds + position_embedding(positions));
  return stack(detail::drop_out(x, options.layer().dropout(), is_training()),
               SequenceMasks().source_lengths(lengths));
}

void TokenEncoderImpl::check_parts() const {
  detail::check_members(kTokenEncoderChecks, *this,
                        {{"embedding", embedding},
                         {"position_embedding", position_embedding},
                         {"type_embedding", type_embedding},
                         {"norm", norm},
                         {"stack", stack}});
  if (options != built_with_) {
    detail::check_shaping(kTokenEncoderChecks, options.layer(), built_with_.layer(),
                          stack->options.layer());
    ATTNOPS_CHECK_SHAPING(kTokenEncoderChecks, vocab_size, embedding->weight.size(0));
    ATTNOPS_CHECK_SHAPING(kTokenEncoderChecks, num_layers, stack->options.num_layers());
    ATTNOPS_CHECK_SHAPING(kTokenEncoderChecks, num_positions, position_embedding->weight.size(0));
    ATTNOPS_CHECK_SHAPING(kTokenEncoderChecks, num_types, type_embedding->weight.size(0));
    ATTNOPS_CHECK_SHAPING(kTokenEncoderChecks, padding_token);
  }
}

}  // namespace attnops::nn
