#pragma once

#include "ops/common/family.h"
#include "ops/common/signature.h"
#include "torch_internals/autograd_node.h"

// Carries a record from an autograd node's forward pass to its backward pass.
namespace attnops::ops {

/// Tensors are saved as such, so that version checks and hooks see them.
template <class Record>
void save_record(torch::autograd::AutogradContext* context, Record record) {
  auto scalars = torch_internals::mixed_list();
  scalars.reserve(32);
  for_each_field(record, [&]<class Field>(const Declaration&, const Field& field) {
    if constexpr (std::is_same_v<Field, Tensors>) {
      scalars.push_back(static_cast<int64_t>(field.size()));
    } else if constexpr (!std::is_same_v<Field, at::Tensor>) {
      scalars.push_back(boxed(field));
    }
  });
  context->saved_data["scalars"] = scalars;
  Tensors tensors;
  for_each_tensor(record,
                  [&](const Declaration&, at::Tensor& x) { tensors.push_back(std::move(x)); });
  context->save_for_backward(std::move(tensors));
}

template <class Record>
Record restore_record(torch::autograd::AutogradContext* context) {
  Record record;
  const auto* scalar = context->saved_data["scalars"].toListRef().begin();
  for_each_field(record, [&]<class Field>(const Declaration&, Field& field) {
    if constexpr (std::is_same_v<Field, Tensors>) {
      field.resize((scalar++)->toInt());
    } else if constexpr (!std::is_same_v<Field, at::Tensor>) {
      unbox(*scalar++, field);
    }
  });
  return with_tensors(std::move(record), context->get_saved_variables());
}

/// Which of a node's inputs need a gradient. Absent ones have no edge, and shift the later edges.
inline Wanted wanted_inputs(torch::autograd::AutogradContext* context, const Tensors& inputs) {
  Wanted wanted(inputs.size());
  size_t edge = 0;
  for (size_t n = 0; n < inputs.size(); ++n) {
    wanted[n] = inputs[n].defined() && context->needs_input_grad(edge++);
  }
  return wanted;
}

}  // namespace attnops::ops
