#pragma once

#include <ATen/core/Tensor.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "attnops/export.h"

// What the functions of flex_attention are written in. See docs/reference/flex.md.
namespace attnops::flex {
namespace detail {
struct Expression;
}  // namespace detail

/// Stands for one number of each pair of a query and a key. Operations on it compute nothing: they
/// record themselves, for the kernels to run. They mean what they do on Python's tensors. So `/`
/// divides integers exactly, `%` has its divisor's sign, and `&&` and `||` evaluate both sides.
class ATTNOPS_API Value {
 public:
  template <std::integral Number>
  Value(Number number) : Value(of_integer(number, std::same_as<Number, bool>)) {}
  template <std::floating_point Number>
  Value(Number number) : Value(of_real(number)) {}
  explicit Value(std::shared_ptr<const detail::Expression> made) : expression_(std::move(made)) {}

  Value to(at::ScalarType dtype) const;

 private:
  friend struct detail::Expression;

  static Value of_integer(int64_t number, bool is_bool);
  static Value of_real(double number);

  std::shared_ptr<const detail::Expression> expression_;
};

/// Both end with the sample, the query's head, the query and the key.
using ScoreMod = std::function<Value(Value score, Value b, Value h, Value i, Value j)>;
using MaskMod = std::function<Value(Value b, Value h, Value i, Value j)>;

/// Captures the tensor. There must be an index for each axis, and negative ones count from its end.
ATTNOPS_API Value element(const at::Tensor& tensor, const std::vector<Value>& indices = {});

ATTNOPS_API Value where(const Value& condition, const Value& if_true, const Value& if_false);
ATTNOPS_API Value clamp(const Value& x, const Value& low, const Value& high);

ATTNOPS_API Value operator+(const Value& a, const Value& b);
ATTNOPS_API Value operator-(const Value& a, const Value& b);
ATTNOPS_API Value operator*(const Value& a, const Value& b);
ATTNOPS_API Value operator/(const Value& a, const Value& b);
ATTNOPS_API Value operator%(const Value& a, const Value& b);
ATTNOPS_API Value operator==(const Value& a, const Value& b);
ATTNOPS_API Value operator!=(const Value& a, const Value& b);
ATTNOPS_API Value operator<(const Value& a, const Value& b);
ATTNOPS_API Value operator<=(const Value& a, const Value& b);
ATTNOPS_API Value operator>(const Value& a, const Value& b);
ATTNOPS_API Value operator>=(const Value& a, const Value& b);
ATTNOPS_API Value operator&(const Value& a, const Value& b);
ATTNOPS_API Value operator|(const Value& a, const Value& b);
ATTNOPS_API Value operator^(const Value& a, const Value& b);
ATTNOPS_API Value operator<<(const Value& a, const Value& b);
ATTNOPS_API Value operator>>(const Value& a, const Value& b);
ATTNOPS_API Value operator&&(const Value& a, const Value& b);
ATTNOPS_API Value operator||(const Value& a, const Value& b);
ATTNOPS_API Value operator-(const Value& x);
ATTNOPS_API Value operator~(const Value& x);
ATTNOPS_API Value operator!(const Value& x);

ATTNOPS_API Value floor_divide(const Value& a, const Value& b);
ATTNOPS_API Value pow(const Value& a, const Value& b);
ATTNOPS_API Value minimum(const Value& a, const Value& b);
ATTNOPS_API Value maximum(const Value& a, const Value& b);
ATTNOPS_API Value clamp_min(const Value& a, const Value& b);
ATTNOPS_API Value clamp_max(const Value& a, const Value& b);

ATTNOPS_API Value abs(const Value& x);
ATTNOPS_API Value relu(const Value& x);
ATTNOPS_API Value floor(const Value& x);
ATTNOPS_API Value exp(const Value& x);
ATTNOPS_API Value exp2(const Value& x);
ATTNOPS_API Value log(const Value& x);
ATTNOPS_API Value log2(const Value& x);
ATTNOPS_API Value log1p(const Value& x);
ATTNOPS_API Value sqrt(const Value& x);
ATTNOPS_API Value rsqrt(const Value& x);
ATTNOPS_API Value tanh(const Value& x);
ATTNOPS_API Value sigmoid(const Value& x);
ATTNOPS_API Value sin(const Value& x);
ATTNOPS_API Value cos(const Value& x);

}  // namespace attnops::flex
