#include "attnops/nn/position_embedding.h"

#include "nn/checks.h"
#include "nn/layers/layer_steps.h"
#include "nn/layers/positions.h"
#include "nn/option_names.h"
#include "nn/parts.h"
#include "torch_internals/tracing.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kPositionChecks("PositionEmbedding");

void check_positions_input(const PositionEmbeddingImpl& module, const at::Tensor& input) {
  const int64_t width = module.options.embed_dim();
  kPositionChecks.rank({"input", input}, 3, "(batch, length, features)");
  kPositionChecks.require(input.is_floating_point(), "input must be floating point, got ",
                          input.scalar_type());
  kPositionChecks.require(input.size(2) == width, "input's last size must be embed_dim (", width,
                          "), got shape ", input.sizes());
  if (module.options.kind() == AbsolutePositions::kLearned) {
    kPositionChecks.features({"input", input}, module.weight);
  }
}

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
  check_parts();
  check_positions_input(*this, input);
  kPositionChecks.require(offset >= 0, "offset must not be negative, got ", offset);
  const int64_t length = input.size(1);

  if (options.kind() == AbsolutePositions::kNone) {
    return input;
  }
  if (options.kind() == AbsolutePositions::kLearned) {
    kPositionChecks.require(offset <= weight.size(0) - length,
                            "learned positions must end within max_length (", weight.size(0),
                            "), got ", length, " positions from ", offset);
    return input + weight.index_select(0, torch_internals::indices_along(input, 1) + offset);
  }
  const at::Tensor positions = torch_internals::indices_along(input, 1).to(at::kDouble) + offset;
  return input + detail::sinusoids(positions, options.embed_dim()).to(input.scalar_type());
}

at::Tensor PositionEmbeddingImpl::step(const at::Tensor& input, const RaggedCache& cache,
                                       const at::Tensor& lengths) {
  check_parts();
  check_positions_input(*this, input);
  const at::NoGradGuard no_grad;
  const detail::NewPositions added(kPositionChecks, cache, {"input", input}, lengths);
  return added.pad(detail::add_positions(*this, added, added.pack(input)));
}

at::Tensor detail::add_positions(const PositionEmbeddingImpl& module, const NewPositions& added,
                                 const at::Tensor& x) {
  check(module);
  if (module.options.kind() == AbsolutePositions::kNone) {
    return x;
  }
  if (module.options.kind() == AbsolutePositions::kSinusoidal) {
    return x + sinusoids(added.positions, x.size(1)).to(x.scalar_type());
  }
  kPositionChecks.require(added.longest <= module.weight.size(0),
                          "learned positions must end within max_length (", module.weight.size(0),
                          "), got ", added.longest, " positions");
  return x + module.weight.index_select(0, added.positions);
}

void PositionEmbeddingImpl::check_parts() const {
  if (weight.defined() || options.kind() == AbsolutePositions::kLearned) {
    ATTNOPS_CHECK_SHAPING(kPositionChecks, kind);
    ATTNOPS_CHECK_SHAPING(kPositionChecks, embed_dim);
    ATTNOPS_CHECK_SHAPING(kPositionChecks, max_length);
  }
}

detail::TensorMembers PositionEmbeddingImpl::tensor_members() const {
  return {{"weight", &weight}};
}

}  // namespace attnops::nn
