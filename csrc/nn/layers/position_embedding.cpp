#include "attnops/nn/position_embedding.h"

#include "nn/assembly.h"
#include "nn/checks.h"
#include "nn/layers/positions.h"
#include "nn/printing.h"
#include "torch_internals/tracing.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kPositionChecks("PositionEmbedding");

}  // namespace

PositionEmbeddingImpl::PositionEmbeddingImpl(const PositionEmbeddingOptions& module_options)
    : options(module_options), built_with_(options) {
  PositionEmbeddingImpl::reset();
}

void PositionEmbeddingImpl::reset() {
  kPositionChecks.positive("embed_dim", options.embed_dim());
  kPositionChecks.positive("max_length", options.max_length());
  if (options.kind() == AbsolutePositions::kLearned) {
    weight =
        register_parameter("weight", torch::randn({options.max_length(), options.embed_dim()}));
  }
}

void PositionEmbeddingImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::PositionEmbedding(" << detail::name_of(options.kind())
         << ", embed_dim=" << options.embed_dim();
  if (weight.defined()) {
    stream << ", max_length=" << options.max_length();
  }
  stream << ")";
}

at::Tensor PositionEmbeddingImpl::forward(const at::Tensor& input, int64_t offset) {
  detail::Assembly::check(*this);
  const int64_t width = options.embed_dim();
  kPositionChecks.rank({"input", input}, 3, "(batch, length, features)");
  kPositionChecks.require(input.is_floating_point(), "input must be floating point, got ",
                          input.scalar_type());
  kPositionChecks.require(input.size(2) == width, "input's last size must be embed_dim (", width,
                          "), got shape ", input.sizes());
  kPositionChecks.require(offset >= 0, "offset must not be negative, got ", offset);
  const int64_t length = input.size(1);

  if (options.kind() == AbsolutePositions::kNone) {
    return input;
  }
  if (options.kind() == AbsolutePositions::kLearned) {
    kPositionChecks.features({"input", input}, weight);
    kPositionChecks.require(offset <= weight.size(0) - length,
                            "learned positions must end within max_length (", weight.size(0),
                            "), got ", length, " positions from ", offset);
    return input + weight.index_select(0, detail::indices_along(input, 1) + offset);
  }
  const at::Tensor positions = detail::indices_along(input, 1).to(at::kDouble) + offset;
  return input + detail::sinusoids(positions, width).to(input.scalar_type());
}

}  // namespace attnops::nn
