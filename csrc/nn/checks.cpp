#include "nn/checks.h"

#include <ATen/autocast_mode.h>

namespace attnops::nn::detail {

void Checks::positive(std::string_view name, int64_t value) const {
  require(value > 0, name, " must be positive, got ", value);
}

void Checks::probability(std::string_view name, double value) const {
  require(value >= 0 && value <= 1, name, " must be from 0 to 1, got ", value);
}

void Checks::heads(int64_t embed_dim, int64_t num_heads) const {
  positive("embed_dim", embed_dim);
  positive("num_heads", num_heads);
  require(embed_dim % num_heads == 0, "num_heads must divide embed_dim (", embed_dim, "), got ",
          num_heads);
}

void Checks::layer_options(const LayerOptions& options) const {
  heads(options.embed_dim(), options.num_heads());
  positive("dim_feedforward", options.dim_feedforward());
  probability("dropout", options.dropout());
}

void Checks::features(Argument input, const at::Tensor& weight) const {
  rank(input, 3, "(batch, length, embed_dim)");
  const at::Tensor& tensor = input.tensor;
  require(tensor.size(2) == weight.size(-1), input.name, "'s last size must be embed_dim (",
          weight.size(-1), "), got shape ", tensor.sizes());
  device(input, weight.device(), "the parameters");
  const bool is_cast_for_us = tensor.is_floating_point() &&
                              at::autocast::is_autocast_available(tensor.device().type()) &&
                              at::autocast::is_autocast_enabled(tensor.device().type());
  require(is_cast_for_us || tensor.scalar_type() == weight.scalar_type(), input.name,
          " must have the parameters' dtype (", weight.scalar_type(), "), got ",
          tensor.scalar_type());
}

void Checks::tokens(Argument input, const at::Tensor& table) const {
  rank(input, 2, "(batch, length)");
  integer(input);
  device(input, table.device(), "the parameters");
}

void Checks::tokens_in_vocabulary(Argument input, int64_t vocab_size) const {
  values_up_to(input, vocab_size - 1, "the vocabulary's last token");
}

void Checks::lengths(Argument counts, Argument input) const {
  if (!counts.tensor.defined()) {
    return;
  }
  rank(counts, 1, "(batch)");
  same_batch_size(input, counts);
  integer(counts);
  device(counts, input.tensor.device(), input.name);
  values_up_to(counts, input.tensor.size(1), "the padded length");
}

void Checks::same_batch_size(Argument first, Argument second) const {
  require(first.tensor.size(0) == second.tensor.size(0), second.name,
          " must have the batch size of ", first.name, " (", first.tensor.size(0), "), got shape ",
          second.tensor.sizes());
}

void Checks::same_length(Argument first, Argument second) const {
  require(first.tensor.size(1) == second.tensor.size(1), second.name, " must have the length of ",
          first.name, " (", first.tensor.size(1), "), got shape ", second.tensor.sizes());
}

void Checks::rank(Argument input, int64_t expected, std::string_view shape) const {
  require(input.tensor.defined(), input.name, " must be ", shape, ", got an undefined tensor");
  require(input.tensor.dim() == expected, input.name, " must be ", shape, ", got shape ",
          input.tensor.sizes());
}

void Checks::device(Argument input, at::Device expected, std::string_view owner) const {
  require(input.tensor.device() == expected, input.name, " must be on the device of ", owner, " (",
          expected, "), got ", input.tensor.device());
}

void Checks::integer(Argument input) const {
  const at::ScalarType dtype = input.tensor.scalar_type();
  require(dtype == at::kInt || dtype == at::kLong, input.name, " must be int32 or int64, got ",
          dtype);
}

void Checks::values_up_to(Argument input, int64_t limit, std::string_view meaning) const {
  if (!input.tensor.is_cpu() || input.tensor.numel() == 0) {
    return;
  }
  const auto [lowest, highest] = input.tensor.aminmax();
  for (const int64_t value : {lowest.item<int64_t>(), highest.item<int64_t>()}) {
    require(value >= 0 && value <= limit, input.name, " must hold values from 0 to ", limit, " (",
            meaning, "), got ", value);
  }
}

}  // namespace attnops::nn::detail
