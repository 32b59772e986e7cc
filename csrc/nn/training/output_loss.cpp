#include "nn/training/output_loss.h"

#include <ATen/Functions.h>
#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <array>

#include "attnops/layers.h"
#include "core/range.h"
#include "nn/networks/tokens.h"
#include "ops/layers/product.h"
#include "torch_internals/autograd_node.h"
#include "torch_internals/autograd_state.h"
#include "torch_internals/dispatch.h"

namespace attnops::nn::detail {
namespace {

/// The features (N, E), the weight and the bias, or the gradients of those three.
using LossInputs = std::array<at::Tensor, 3>;

/// Each chunk reads the whole weight and its gradient, which fewer rows would not repay. A CPU's
/// chunk should otherwise stay in its last cache, and a GPU's should fill the device.
int64_t rows_per_chunk(int64_t rows, const at::Tensor& weight) {
  constexpr int64_t kLeastRows = 256;
  const int64_t logits = int64_t{1} << (weight.is_cpu() ? 21 : 26);
  const int64_t most = std::max(logits / weight.size(0), kLeastRows);
  return rows <= most ? rows : core::ceil_div(rows, core::ceil_div(rows, most));
}

/// sum += a b, where the sum may be wider than the factors.
void add_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) {
  if (sum.scalar_type() == a.scalar_type()) {
    ops::layers::product_into(sum, a, b.t(), {}, /*adds=*/true);
  } else {
    sum.add_(a.mm(b));
  }
}

/// The sum of the rows' losses. Adds that sum's gradients to those of `gradients` that are defined.
/// The inputs share the dtype of the products. All else has that dtype's accumulation type.
at::Tensor sum_in_chunks(const LossInputs& inputs, const at::Tensor& packed,
                         const at::Tensor& labels, double smoothing, const LossInputs& gradients) {
  const auto& [features, weight, bias] = inputs;
  const auto& [features_gradient, weight_gradient, bias_gradient] = gradients;
  const int64_t rows = features.size(0);
  const int64_t vocabulary = weight.size(0);
  const int64_t chunk_rows = rows_per_chunk(rows, weight);
  const at::TensorOptions wide = weight.options().dtype(at::toOpMathType(weight.scalar_type()));
  const bool is_narrow = wide.dtype() != weight.dtype();
  // Fresh blocks of this size would each come from the system, a page fault at a time.
  const at::Tensor logits_buffer = weight.new_empty({chunk_rows, vocabulary});
  const at::Tensor widened_buffer = is_narrow ? at::empty_like(logits_buffer, wide) : logits_buffer;
  const at::Tensor shares_buffer = at::empty_like(logits_buffer, wide);
  const at::Tensor losses = at::empty({rows}, wide);

  for (int64_t first = 0; first < rows; first += chunk_rows) {
    const int64_t count = std::min(chunk_rows, rows - first);
    const auto chunk_of = [&](const at::Tensor& all) { return all.narrow(0, first, count); };
    const at::Tensor x = chunk_of(features);
    const at::Tensor label = chunk_of(labels).unsqueeze(1);
    at::Tensor logits = logits_buffer.narrow(0, 0, count);
    at::Tensor shares = shares_buffer.narrow(0, 0, count);

    if (packed.defined()) {
      logits = attnops::linear(x, weight, bias, FusedLinearOptions().packed(packed));
    } else {
      ops::layers::product_into(logits, x, weight, bias, /*adds=*/false);
    }
    at::log_softmax_out(shares,
                        is_narrow ? widened_buffer.narrow(0, 0, count).copy_(logits) : logits, 1);
    const at::Tensor loss = shares.gather(1, label).squeeze(1) * (smoothing - 1);
    chunk_of(losses).copy_(smoothing > 0 ? loss - smoothing * shares.mean(1) : loss);
    if (std::ranges::none_of(gradients, &at::Tensor::defined)) {
      continue;
    }

    // The logits' gradient is their probabilities, less those that the label asks for.
    shares.exp_().scatter_add_(1, label, at::full(label.sizes(), smoothing - 1, wide));
    if (smoothing > 0) {
      shares.sub_(smoothing / vocabulary);
    }
    const at::Tensor& logits_gradient = is_narrow ? logits.copy_(shares) : shares;
    if (features_gradient.defined()) {
      add_product(chunk_of(features_gradient), logits_gradient, weight);
    }
    if (weight_gradient.defined()) {
      add_product(weight_gradient, logits_gradient.t(), x);
    }
    if (bias_gradient.defined()) {
      bias_gradient.add_(shares.sum(0));
    }
  }
  return losses.sum();
}

/// The loss is one number, so its gradients are known but for a factor while each chunk's logits
/// are at hand. They are saved, where a backward pass of its own would need the logits again.
struct ScaleSavedGradients : torch_internals::BackwardRule {
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& given) {
    Checks("loss").require(!at::GradMode::is_enabled(),
                           "create_graph must be false, since loss has no second derivative, got "
                           "true. Take the cross-entropy of forward's logits instead");
    torch::autograd::variable_list gradients = context->get_saved_variables();
    for (at::Tensor& gradient : gradients) {
      gradient = gradient.defined() && given[0].defined() ? gradient * given[0] : at::Tensor();
    }
    return gradients;
  }
};

}  // namespace

OutputLoss::OutputLoss(const Checks& checks, const OutputLayer& layer, Argument tokens,
                       const Padding& padding, const at::Tensor& labels, const LossOptions& options)
    : checks_(checks), layer_(layer), options_(options) {
  checks.untraced("loss");
  checks.probability("label_smoothing", options.label_smoothing());
  checks.tokens(tokens, layer.weight);
  checks.tokens({"labels", labels}, layer.weight);
  checks.same_batch_size(tokens, {"labels", labels});
  checks.same_length(tokens, {"labels", labels});

  const at::Tensor all_labels = labels.to(at::kLong);
  const at::Tensor is_real = real_positions(checks, tokens, padding);
  const at::Tensor is_labelled = all_labels != options.ignore_index();
  positions_ =
      (is_real.defined() ? is_labelled & is_real : is_labelled).flatten().nonzero().squeeze(1);
  labels_ = all_labels.flatten().index_select(0, positions_);
  checks.values_up_to({"labels", labels_}, layer.weight.size(0) - 1,
                      c10::str("the vocabulary's last token, unless they are the ignore_index, ",
                               options.ignore_index()));
}

at::Tensor OutputLoss::operator()(const at::Tensor& features) const {
  checks_.multipliable({"the output layer's input", features}, layer_.weight, "its width");
  const LossInputs inputs{features.flatten(0, 1).index_select(0, positions_), layer_.weight,
                          layer_.bias};
  const at::ScalarType dtype = projected_dtype(layer_.weight);
  const torch_internals::WithoutAutocast as_chosen_here;
  LossInputs factors;
  LossInputs gradients;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const at::Tensor& input = inputs[index];
    if (!input.defined()) {
      continue;
    }
    checks_.require(!torch_internals::has_tangent(input),
                    "loss has no derivative in forward mode, got a tensor with a tangent. Take the "
                    "cross-entropy of forward's logits instead");
    factors[index] = input.detach().to(dtype);
    if (at::GradMode::is_enabled() && input.requires_grad()) {
      gradients[index] = at::zeros(input.sizes(), input.options().dtype(at::toOpMathType(dtype)));
    }
  }
  const at::Tensor sum =
      sum_in_chunks(factors, layer_.packed, labels_, options_.label_smoothing(), gradients);
  if (std::ranges::any_of(gradients, &at::Tensor::defined)) {
    torch_internals::add_node<ScaleSavedGradients>(inputs, {sum}, [&](auto* context) {
      context->save_for_backward({gradients.begin(), gradients.end()});
    });
  }
  return options_.average() ? sum / std::max<int64_t>(labels_.numel(), 1) : sum;
}

}  // namespace attnops::nn::detail
