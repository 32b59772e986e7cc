// Records a C++ function as a program. python/attnops/_flex/recording.py does that for Python's.
#include "ops/flex/value.h"

#include <unordered_map>

#include "ops/flex/functions.h"

namespace attnops::flex {
namespace detail {

/// One instruction. Its text is `name`, the numbers of its tensor and its operands, and `last`.
struct Expression {
  std::string_view name;
  std::vector<Value> operands = {};
  std::string last = {};
  at::Tensor tensor = {};
  size_t depth = 1;

  static const Expression& of(const Value& value) { return *value.expression_; }
};

}  // namespace detail

namespace {

using detail::Expression;

/// The limit on the depth bounds every recursion over an expression, its destructor's too.
Value made(Expression expression) {
  for (const Value& operand : expression.operands) {
    expression.depth = std::max(expression.depth, Expression::of(operand).depth + 1);
  }
  ATTNOPS_CHECK(ops::flex::kName, expression.depth <= program::kMaxInstructions,
                "a function must have at most {} instructions, got more",
                program::kMaxInstructions);
  return Value(std::make_shared<const Expression>(std::move(expression)));
}

class Writer {
 public:
  ops::flex::Recording write(const Value& result) && {
    recording_.text =
        fmt::format("attnops {} {}", program::kVersion,
                    c10::get_default_dtype_as_scalartype() == at::kDouble ? "float64" : "float32");
    number_of(made({"return", {result}}));
    return std::move(recording_);
  }

 private:
  size_t number_of(const Value& value) {
    const Expression& expression = Expression::of(value);
    if (const auto known = numbers_.find(&expression); known != numbers_.end()) {
      return known->second;
    }
    std::string line = fmt::format(";{}", expression.name);
    if (expression.tensor.defined()) {
      ops::Tensors& tensors = recording_.tensors;
      const size_t place =
          std::ranges::find_if(tensors,
                               [&](auto& known) { return known.is_same(expression.tensor); }) -
          tensors.begin();
      if (place == tensors.size()) {
        tensors.push_back(expression.tensor);
      }
      line += fmt::format(" {}", place);
    }
    for (const Value& operand : expression.operands) {
      line += fmt::format(" {}", number_of(operand));
    }
    recording_.text += expression.last.empty() ? line : line + ' ' + expression.last;
    return numbers_.emplace(&expression, numbers_.size()).first->second;
  }

  ops::flex::Recording recording_;
  std::unordered_map<const Expression*, size_t> numbers_;
};

}  // namespace

Value Value::of_integer(int64_t number, bool is_bool) {
  return made({is_bool ? "bool" : "int", {}, std::to_string(number)});
}

Value Value::of_real(double number) {
  return made({"float", {}, fmt::to_string(number)});
}

Value Value::to(at::ScalarType dtype) const {
  const core::Element target = ops::flex::element_of(ops::flex::kName, "a cast", dtype);
  return made({"cast", {*this}, std::string(program::name_of(target))});
}

Value element(const at::Tensor& tensor, const std::vector<Value>& indices) {
  ATTNOPS_CHECK(ops::flex::kName, tensor.defined() && tensor.dim() == std::ssize(indices),
                "element needs a tensor and an index for each of its axes, got {} and {} indices",
                ops::value_text(tensor), indices.size());
  return made({"load", indices, {}, tensor});
}

Value where(const Value& condition, const Value& if_true, const Value& if_false) {
  return made({"where", {condition, if_true, if_false}});
}

Value clamp(const Value& x, const Value& low, const Value& high) {
  return clamp_max(clamp_min(x, low), high);
}

Value operator&&(const Value& a, const Value& b) {
  return a.to(at::kBool) & b.to(at::kBool);
}

Value operator||(const Value& a, const Value& b) {
  return a.to(at::kBool) | b.to(at::kBool);
}

Value operator!(const Value& x) {
  return ~x.to(at::kBool);
}

// clang-format off
#define ATTNOPS_OF_ONE(function, name) Value function(const Value& x) { return made({name, {x}}); }
#define ATTNOPS_OF_TWO(function, name) \
  Value function(const Value& a, const Value& b) { return made({name, {a, b}}); }
ATTNOPS_OF_TWO(operator+, "add")
ATTNOPS_OF_TWO(operator-, "sub")
ATTNOPS_OF_TWO(operator*, "mul")
ATTNOPS_OF_TWO(operator/, "div")
ATTNOPS_OF_TWO(operator%, "remainder")
ATTNOPS_OF_TWO(operator==, "eq")
ATTNOPS_OF_TWO(operator!=, "ne")
ATTNOPS_OF_TWO(operator<, "lt")
ATTNOPS_OF_TWO(operator<=, "le")
ATTNOPS_OF_TWO(operator>, "gt")
ATTNOPS_OF_TWO(operator>=, "ge")
ATTNOPS_OF_TWO(operator&, "and")
ATTNOPS_OF_TWO(operator|, "or")
ATTNOPS_OF_TWO(operator^, "xor")
ATTNOPS_OF_TWO(operator<<, "shift_left")
ATTNOPS_OF_TWO(operator>>, "shift_right")
ATTNOPS_OF_TWO(floor_divide, "floor_divide")
ATTNOPS_OF_TWO(pow, "pow")
ATTNOPS_OF_TWO(minimum, "minimum")
ATTNOPS_OF_TWO(maximum, "maximum")
ATTNOPS_OF_TWO(clamp_min, "clamp_min")
ATTNOPS_OF_TWO(clamp_max, "clamp_max")
ATTNOPS_OF_ONE(operator-, "neg")
ATTNOPS_OF_ONE(operator~, "not")
ATTNOPS_OF_ONE(abs, "abs")
ATTNOPS_OF_ONE(relu, "relu")
ATTNOPS_OF_ONE(floor, "floor")
ATTNOPS_OF_ONE(exp, "exp")
ATTNOPS_OF_ONE(exp2, "exp2")
ATTNOPS_OF_ONE(log, "log")
ATTNOPS_OF_ONE(log2, "log2")
ATTNOPS_OF_ONE(log1p, "log1p")
ATTNOPS_OF_ONE(sqrt, "sqrt")
ATTNOPS_OF_ONE(rsqrt, "rsqrt")
ATTNOPS_OF_ONE(tanh, "tanh")
ATTNOPS_OF_ONE(sigmoid, "sigmoid")
ATTNOPS_OF_ONE(sin, "sin")
ATTNOPS_OF_ONE(cos, "cos")
#undef ATTNOPS_OF_ONE
#undef ATTNOPS_OF_TWO
// clang-format on

}  // namespace attnops::flex

namespace attnops::ops::flex {

Recording record(const attnops::flex::ScoreMod& function, at::Device device) {
  using attnops::flex::made;
  if (!function) {
    return {};
  }
  Recording recording = attnops::flex::Writer().write(
      function(made({"score"}), made({"batch"}), made({"head"}), made({"query"}), made({"key"})));
  for (at::Tensor& tensor : recording.tensors) {
    tensor = tensor.dim() == 0 && tensor.is_cpu() && !device.is_cpu() ? tensor.to(device) : tensor;
  }
  return recording;
}

Recording record(const attnops::flex::MaskMod& function, at::Device device) {
  using attnops::flex::Value;
  const auto with_score = [&](const Value&, const Value& b, const Value& h, const Value& i,
                              const Value& j) { return function(b, h, i, j); };
  return function ? record(attnops::flex::ScoreMod(with_score), device) : Recording();
}

}  // namespace attnops::ops::flex
