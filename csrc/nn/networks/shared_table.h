#pragma once

#include <algorithm>
#include <vector>

#include "attnops/nn/multihead_attention.h"

// One table of relative biases for all the layers of a stack. Each layer keeps its parameter, so
// that checkpoints of modules and of optimizers have one form. Its member is the first layer's, and
// its own parameter is a view of that memory, which gets no gradient.
namespace attnops::nn::detail {

/// The attention modules that are to share a table, if there are several.
template <typename Layer, typename Stack>
std::vector<MultiheadAttentionImpl*> sharing_attention(Stack& stack) {
  std::vector<MultiheadAttentionImpl*> all;
  if (stack.layers && stack.options.layer().positions().shared()) {
    for (const auto& module : *stack.layers) {
      auto* layer = module->template as<Layer>();
      if (layer != nullptr && layer->self_attn && layer->self_attn->relative_bias.defined()) {
        all.push_back(layer->self_attn.get());
      }
    }
  }
  return all.size() > 1 ? all : decltype(all)();
}

inline at::Tensor own_table(const MultiheadAttentionImpl& attention) {
  const auto parameters = attention.named_parameters(/*recurse=*/false);
  const at::Tensor* own = parameters.find("relative_bias");
  return own == nullptr ? at::Tensor() : *own;
}

/// Tables that differ stay apart, so that a checkpoint with one for each layer opens whole.
inline void join_tables(const std::vector<MultiheadAttentionImpl*>& all) {
  const at::NoGradGuard no_grad;
  const auto is_like_first = [&](const MultiheadAttentionImpl* attention) {
    const at::Tensor& first = all[0]->relative_bias;
    const at::Tensor& table = attention->relative_bias;
    const at::Tensor own = own_table(*attention);
    return own.defined() &&
           (table.is_same(first) || (table.is_same(own) && table.dtype() == first.dtype() &&
                                     table.device() == first.device() && table.equal(first)));
  };
  if (!std::ranges::all_of(all, is_like_first)) {
    return;
  }
  for (size_t index = 1; index < all.size(); ++index) {
    const at::Tensor& first = all[0]->relative_bias;
    if (const at::Tensor own = own_table(*all[index]); !own.is_same(first)) {
      own.set_data(first.detach());
      own.mutable_grad().reset();
    }
    all[index]->relative_bias = first;
  }
}

inline void separate_tables(const std::vector<MultiheadAttentionImpl*>& all) {
  for (size_t index = 1; index < all.size(); ++index) {
    at::Tensor& table = all[index]->relative_bias;
    if (const at::Tensor own = own_table(*all[index]);
        table.is_same(all[0]->relative_bias) && own.defined() && !own.is_same(table)) {
      own.set_data(table.detach().clone());
      table = own;
    }
  }
}

}  // namespace attnops::nn::detail
