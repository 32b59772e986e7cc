#include "ops/flex/functions.h"

#include "cuda/device.h"

namespace attnops::ops::flex {
namespace {

/// In the order of core::Element.
constexpr std::array kDTypes = {at::kBool, at::kByte, at::kChar,     at::kShort, at::kInt,
                                at::kLong, at::kHalf, at::kBFloat16, at::kFloat, at::kDouble};

std::string_view argument_for(program::Kind kind) {
  return kind == program::Kind::Score ? "score_mod" : "mask_mod";
}

}  // namespace

core::Element element_of(std::string_view op, std::string_view what, at::ScalarType dtype) {
  const auto* found = std::ranges::find(kDTypes, dtype);
  ATTNOPS_CHECK(op, found != kDTypes.end(),
                "{} must be of bool, uint8, a signed integer, or a float of 16 to 64 bits, got {}",
                what, text(dtype));
  return static_cast<core::Element>(found - kDTypes.begin());
}

at::ScalarType dtype_of(core::Element element) {
  return kDTypes.at(static_cast<size_t>(element));
}

program::Source read_function(std::string_view op, program::Kind kind, std::string_view text,
                              at::TensorList tensors, at::ScalarType sums) {
  const std::string_view name = argument_for(kind);
  if (text.empty()) {
    ATTNOPS_CHECK(op, tensors.empty(), "an empty {} must capture no tensor, got {}", name,
                  tensors.size());
    return {};
  }
  std::vector<program::TensorType> types;
  for (const at::Tensor& tensor : tensors) {
    ATTNOPS_CHECK(op, tensor.defined(), "{} must capture tensors, got an undefined one", name);
    types.push_back({element_of(op, "a captured tensor", tensor.scalar_type()),
                     static_cast<size_t>(tensor.dim())});
  }
  try {
    return program::read(text, kind, element_of(op, "the score", sums), types);
  } catch (const program::Error& error) {
    ATTNOPS_CHECK(op, false, "{} {}", name, error.what());
  }
}

BoundFunction::BoundFunction(std::string_view op, program::Kind kind, const program::Source& source,
                             at::TensorList tensors, program::Sizes sizes, at::ScalarType sums,
                             bool on_gpu)
    : op_(op),
      name_(argument_for(kind)),
      reuse_(on_gpu ? program::Reuse::All : program::Reuse::Pairs) {
  if (source.empty()) {
    return;
  }
  std::vector<program::Table> tables;
  for (const at::Tensor& tensor : tensors) {
    tables.push_back({tensor.const_data_ptr(), element_of(op, name_, tensor.scalar_type()),
                      tensor.sizes().vec(), tensor.strides().vec()});
  }
  for (int64_t* size : {&sizes.batches, &sizes.heads, &sizes.queries, &sizes.keys}) {
    *size = std::max<int64_t>(*size, 1);
  }
  function_.emplace(source, kind, sizes,
                    sums == at::kDouble ? core::Type::Float64 : core::Type::Float32,
                    std::move(tables));
}

core::Plan BoundFunction::checked(const program::Steps& steps) const {
  ATTNOPS_CHECK(op_, reuse_ != program::Reuse::All || steps.plan.slots <= cuda::kMaxPlanSlots,
                "on CUDA, {} and its derivative must each need at most {} values at once, got {}",
                name_, cuda::kMaxPlanSlots, steps.plan.slots);
  return steps.view();
}

core::Plan BoundFunction::logit() {
  return function_ ? checked(logit_ = function_->logit(reuse_)) : core::Plan();
}

core::Plan BoundFunction::derivative(const std::vector<program::GradientSums>& sums) {
  return function_ ? checked(derivative_ = function_->derivative(sums, reuse_)) : core::Plan();
}

core::Owners BoundFunction::owners_of(size_t tensor) const {
  return function_ ? function_->owners_of(tensor) : core::Owners();
}

void BoundFunction::check(const core::Place& place) const {
  const std::string fault = function_ ? function_->describe_fault(place) : "";
  ATTNOPS_CHECK(op_, fault.empty(), "{} {} at the pair (b, h, i, j) = ({}, {}, {}, {})", name_,
                fault, place.batch, place.head, place.query, place.key);
}

}  // namespace attnops::ops::flex
