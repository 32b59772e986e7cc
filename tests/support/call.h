#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "attnops/options.h"
#include "support/case.h"

namespace attnops::test {

/// The arguments of one operator call, and the cotangents for its backward pass.
struct Call {
  Operator op = Operator::attention;
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;  ///< Undefined for the weights operators.
  AttentionOptions options;

  at::Tensor cu_seqlens_q;
  at::Tensor cu_seqlens_k;
  int64_t max_seqlen_q = 0;
  int64_t max_seqlen_k = 0;

  uint64_t dropout_seed = 0;
  Gradients gradients;
  at::Tensor grad_output;  ///< Undefined when the loss ignores the output.
  at::Tensor grad_lse;     ///< Undefined when the loss ignores lse.
};

/// The same case always gives the same tensors. The default generator is left alone.
Call make_call(const Case& c);

/// The call with each defined tensor replaced.
Call map_tensors(Call call, const std::function<at::Tensor(const at::Tensor&)>& replace);

/// The inputs whose gradients the call asks for, by name. The pointers point into `call`.
std::vector<std::pair<std::string, at::Tensor*>> differentiated_inputs(Call& call);

/// The axes before the last two of a padded call's results: its inputs' axes, broadcast.
Sizes result_axes(const Call& call);

}  // namespace attnops::test
