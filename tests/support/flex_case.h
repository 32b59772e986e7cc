#pragma once

#include <ATen/core/List.h>
#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "attnops/flex.h"

// Calls of flex_attention, each with the same functions on dense tensors as its reference.
namespace attnops::test {

/// What a function is given, as flex::Values or as tensors that broadcast to (B, H, L, S).
template <class X>
struct FlexArguments {
  X score, b, h, i, j;
  std::vector<at::Tensor> tables;
  at::ScalarType real;  ///< The score's dtype.

  X at(size_t table, const std::vector<X>& indices) const {
    if constexpr (std::is_same_v<X, at::Tensor>) {
      c10::List<std::optional<at::Tensor>> list;
      for (const at::Tensor& index : indices) {
        list.push_back(index);
      }
      return indices.empty() ? tables[table] : tables[table].index(list);
    } else {
      return flex::element(tables[table], indices);
    }
  }
};

/// Made from one generic lambda.
struct FlexFunction {
  FlexFunction() = default;
  template <class Function>
  explicit FlexFunction(const Function& function) : recorded(function), dense(function) {}

  std::function<flex::Value(const FlexArguments<flex::Value>&)> recorded;
  std::function<at::Tensor(const FlexArguments<at::Tensor>&)> dense;
};

struct FlexCase {
  int64_t batch = 1, heads = 2, key_heads = 2, queries = 37, keys = 45, depth = 8;
  at::ScalarType dtype = at::kFloat;
  std::array<int64_t, 2> block_size = {16, 16};
  std::vector<at::Tensor> tables = {};  ///< The floating ones are learned.
  FlexFunction score_mod = {}, mask_mod = {};
  int threads = 1;
};

/// Functions that are built from every operation.
FlexCase random_flex_case(uint64_t seed);

/// Checks the output, lse and every gradient against float64, and that a second run repeats every
/// bit.
testing::AssertionResult follows_its_functions(const FlexCase& c);

}  // namespace attnops::test
