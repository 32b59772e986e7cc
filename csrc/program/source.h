#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "core/plan.h"

// A score_mod or a mask_mod as text, which is a stored format: see docs/reference/flex.md.
namespace attnops::program {

using core::Element;

constexpr int64_t kVersion = 1;
constexpr size_t kMaxBytes = 16384;
constexpr size_t kMaxInstructions = 512;
constexpr size_t kMaxTensors = 32;

/// Its text goes on from the function's name.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// clang-format off
enum class Name : uint8_t {
  Score, Batch, Head, Query, Key, Bool, Int, Float, Load, LoadNumber, Cast, CastLike, Update,
  Return, Where,
  Add, Sub, Mul, Div, FloorDivide, Remainder, Pow, Minimum, Maximum, ClampMin, ClampMax,
  Neg, Abs, Relu, Floor, Eq, Ne, Lt, Le, Gt, Ge, And, Or, Xor, Not, ShiftLeft, ShiftRight,
  Exp, Exp2, Log, Log2, Log1p, Sqrt, Rsqrt, Tanh, Sigmoid, Sin, Cos
};
// clang-format on

/// Every cast is spelled out in its types. No value has a 16-bit floating type: those are Float32.
struct Instruction {
  Name name = Name::Int;
  std::vector<size_t> operands;  // earlier instructions
  Element type = Element::Int64;
  /// What the operands are converted to first, a condition and indices aside.
  Element common = Element::Int64;
  int64_t integer = 0;  // of Bool and Int, or the number of Load's tensor
  double real = 0;      // of Float
  bool is_used = false;
  /// It stands for a Python number, which takes the type of a tensor that it meets.
  bool is_weak = false;

  bool is_number() const { return name >= Name::Bool && name <= Name::Float; }
};

/// It ends with its one Return, or is empty for no function.
using Source = std::vector<Instruction>;

enum class Kind : uint8_t { Score, Mask };

struct TensorType {
  Element element;
  size_t rank;
};

/// Checks all of the text, and infers types as PyTorch does. Throws Error.
Source read(std::string_view text, Kind kind, Element score_type,
            std::span<const TensorType> tensors);

inline bool is_floating(Element element) {
  return element >= Element::Float16;
}

inline Element widened(Element element) {
  return element == Element::Float16 || element == Element::BFloat16 ? Element::Float32 : element;
}

std::string_view name_of(Element element);

}  // namespace attnops::program
