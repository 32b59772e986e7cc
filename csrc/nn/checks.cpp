#include "nn/checks.h"

#include <ATen/autocast_mode.h>

#include "torch_internals/private_operators.h"
#include "torch_internals/tracing.h"

namespace attnops::nn::detail {
namespace {

bool is_autocast(const at::Tensor& tensor) {
  const at::DeviceType device = tensor.device().type();
  return at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device) &&
         tensor.is_floating_point() && tensor.scalar_type() != at::kDouble;
}

}  // namespace

Padding source_padding(const SequenceMasks& masks) {
  return {{"source_lengths", masks.source_lengths()}, {"source_mask", masks.source_mask()}};
}

Padding target_padding(const SequenceMasks& masks) {
  return {{"target_lengths", masks.target_lengths()}, {"target_mask", masks.target_mask()}};
}

at::ScalarType projected_dtype(const at::Tensor& weight) {
  return is_autocast(weight) ? at::autocast::get_autocast_dtype(weight.device().type())
                             : weight.scalar_type();
}

void Checks::positive(std::string_view name, std::optional<int64_t> value) const {
  if (value) {
    require(*value > 0, name, " must be positive, got ", *value);
  }
}

void Checks::within(std::string_view name, std::optional<int64_t> value, int64_t low,
                    int64_t high) const {
  if (value) {
    require(*value >= low && *value <= high, name, " must be from ", low, " to ", high, ", got ",
            *value);
  }
}

void Checks::probability(std::string_view name, double value) const {
  require(value >= 0 && value <= 1, name, " must be from 0 to 1, got ", value);
}

void Checks::untraced(std::string_view method) const {
  require(!torch_internals::is_tracing(), method,
          " cannot be traced, since a trace would hold it at one length. Export the model with "
          "attnops::to_torchscript");
}

void Checks::features(Argument input, const at::Tensor& weight, std::string_view width) const {
  rank(input, 3, "(batch, length, features)");
  multipliable(input, weight, width);
}

void Checks::packed_features(Argument input, const at::Tensor& weight,
                             std::string_view width) const {
  rank(input, 2, "(tokens, features)");
  multipliable(input, weight, width);
}

void Checks::multipliable(Argument input, const at::Tensor& weight, std::string_view width) const {
  const at::Tensor& tensor = input.tensor;
  require(tensor.size(-1) == weight.size(-1), input.name, "'s last size must be ", width, " (",
          weight.size(-1), "), got shape ", tensor.sizes());
  device(input, weight.device(), "the parameters");
  require(projected_dtype(tensor) == projected_dtype(weight), input.name,
          " must have the parameters' dtype (", weight.scalar_type(), "), got ",
          tensor.scalar_type());
}

void Checks::tokens(Argument input, const at::Tensor& table) const {
  rank(input, 2, "(batch, length)");
  integer(input);
  device(input, table.device(), "the parameters");
}

void Checks::indices(Argument input, std::string_view shape, Argument other) const {
  rank(input, 1, shape);
  integer(input);
  device(input, other.tensor.device(), other.name);
}

void Checks::lengths(Argument counts, Argument input) const {
  if (!counts.tensor.defined()) {
    return;
  }
  indices(counts, "(batch)", input);
  same_batch_size(input, counts);
  values_up_to(counts, input.tensor.size(1), "the padded length");
}

void Checks::padding(const Padding& marks, Argument input) const {
  lengths(marks.lengths, input);
  const Argument& mask = marks.mask;
  if (!mask.tensor.defined()) {
    return;
  }
  rank(mask, 2, "(batch, length)");
  same_batch_size(input, mask);
  same_length(input, mask);
  require(mask.tensor.scalar_type() == at::kBool, mask.name,
          " must be bool, true at real positions, got ", mask.tensor.scalar_type());
  device(mask, input.tensor.device(), input.name);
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
  if (input.tensor.is_meta() || input.tensor.numel() == 0 || torch_internals::is_tracing()) {
    return;
  }
  if (!input.tensor.is_cpu()) {
    torch_internals::assert_on_device(
        input.tensor.clamp(0, limit).eq(input.tensor).all(),
        c10::str("attnops::nn::", module_, ": ", input.name, " must hold values from 0 to ", limit,
                 " (", meaning, ")"));
    return;
  }
  const auto [lowest, highest] = input.tensor.aminmax();
  for (const int64_t value : {lowest.item<int64_t>(), highest.item<int64_t>()}) {
    require(value >= 0 && value <= limit, input.name, " must hold values from 0 to ", limit, " (",
            meaning, "), got ", value);
  }
}

}  // namespace attnops::nn::detail
