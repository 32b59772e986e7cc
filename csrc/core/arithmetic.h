#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#include "core/plan.h"

// What each step of a plan computes, on every device. All of it is defined for every operand:
// integers wrap, and a division by 0 gives 0.
namespace attnops::core {

template <class To, class From>
ATTNOPS_HOST_DEVICE To from_bits(From bits) {
  static_assert(sizeof(To) == sizeof(From));
  To value;
  memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

template <class T>
ATTNOPS_HOST_DEVICE bool is_fault(T logit) {
  if constexpr (sizeof(T) == 4) {
    return from_bits<uint32_t>(logit) == kFloatFault;
  } else {
    return from_bits<uint64_t>(logit) == kDoubleFault;
  }
}

/// From the 64 bits in which a Constant keeps it.
template <class X>
ATTNOPS_HOST_DEVICE X number_in(int64_t bits) {
  if constexpr (std::is_integral_v<X>) {
    return static_cast<X>(bits);
  } else if constexpr (sizeof(X) == 4) {
    return from_bits<float>(static_cast<uint32_t>(bits));
  } else {
    return from_bits<double>(bits);
  }
}

/// A float that no integer holds becomes the least one, as it does on x86.
template <class To, class From>
ATTNOPS_HOST_DEVICE To converted(From value) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    constexpr From kLimit = 0x1p63;
    return static_cast<To>(static_cast<int64_t>(std::fabs(value) < kLimit ? value : -kLimit));
  } else {
    return static_cast<To>(value);
  }
}

/// How an element is stored, and its value as a plan holds it.
template <class StoredType, class HeldType, Element Kind = Element::Int64>
struct Format {
  using Stored = StoredType;
  using Held = HeldType;

  ATTNOPS_HOST_DEVICE static Held value(Stored stored) {
    if constexpr (Kind == Element::Bool) {
      return stored != 0;
    } else if constexpr (Kind == Element::BFloat16) {
      return from_bits<float>(uint32_t{stored} << 16);
    } else if constexpr (Kind == Element::Float16) {
      const uint32_t magnitude = stored & 0x7FFFU;
      const uint32_t bits = magnitude < 0x400
                                ? from_bits<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
                                : (magnitude << 13) + ((magnitude < 0x7C00 ? 112U : 224U) << 23);
      return from_bits<float>(bits | (stored & 0x8000U) << 16);
    } else {
      return stored;  // NOLINT(bugprone-signed-char-misuse): int8 is a number
    }
  }
};

template <class Visit>
ATTNOPS_HOST_DEVICE auto with_format(Element element, const Visit& visit) {
  switch (element) {
    case Element::Bool:
      return visit(Format<uint8_t, int32_t, Element::Bool>{});
    case Element::UInt8:
      return visit(Format<uint8_t, int32_t>{});
    case Element::Int8:
      return visit(Format<int8_t, int32_t>{});
    case Element::Int16:
      return visit(Format<int16_t, int32_t>{});
    case Element::Int32:
      return visit(Format<int32_t, int32_t>{});
    case Element::Int64:
      return visit(Format<int64_t, int64_t>{});
    case Element::Float16:
      return visit(Format<uint16_t, float, Element::Float16>{});
    case Element::BFloat16:
      return visit(Format<uint16_t, float, Element::BFloat16>{});
    case Element::Float32:
      return visit(Format<float, float>{});
    default:
      return visit(Format<double, double>{});
  }
}

/// Rounded towards -inf.
template <class X>
ATTNOPS_HOST_DEVICE X integer_quotient(X a, X b) {
  if constexpr (sizeof(X) == 4) {
    // Exact, and it has vector instructions, which an integer division lacks.
    const double quotient = std::floor(static_cast<double>(a) / (b == 0 ? 1 : b));
    return b == 0 ? 0 : static_cast<X>(quotient < INT32_MAX ? quotient : INT32_MAX);
  } else if (b == 0 || b == -1) {
    return static_cast<X>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  } else {
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  }
}

template <Op Operation, class X>
ATTNOPS_HOST_DEVICE X on_integers(X a, X b) {
  using Bits = std::make_unsigned_t<X>;
  constexpr Bits kWidth = 8 * sizeof(X);
  const auto x = static_cast<Bits>(a);
  const auto y = static_cast<Bits>(b);
  switch (Operation) {
    case Op::Add:
      return static_cast<X>(x + y);
    case Op::Subtract:
      return static_cast<X>(x - y);
    case Op::Multiply:
      return static_cast<X>(x * y);
    case Op::Minimum:
      return a < b ? a : b;
    case Op::Maximum:
      return a > b ? a : b;
    case Op::FloorDivide:
      return integer_quotient(a, b);
    case Op::Remainder:
      return b == 0 || b == -1 ? 0
                               : static_cast<X>(x - static_cast<Bits>(integer_quotient(a, b)) * y);
    case Op::Abs:
      return static_cast<X>(a < 0 ? 0 - x : x);
    case Op::And:
      return a & b;
    case Op::Or:
      return a | b;
    case Op::Xor:
      return a ^ b;
    case Op::ShiftLeft:
      return y < kWidth ? static_cast<X>(x << y % kWidth) : 0;
    case Op::ShiftRight:
      return a >> (y < kWidth ? y : kWidth - 1);
    default: {  // Power. A negative exponent leaves 1 and -1 their parity's sign, and others 0.
      Bits result = b < 0 && a != 1 && a != -1 ? 0 : 1;
      for (Bits square = x, rest = b < 0 ? y % 2 : y; rest > 0; rest /= 2, square *= square) {
        result *= rest % 2 != 0 ? square : 1;
      }
      return static_cast<X>(result);
    }
  }
}

/// To the nearest number with Digits binary digits and at least that exponent. Ties go to even.
template <int Digits, int LeastExponent, class X>
ATTNOPS_HOST_DEVICE X rounded_to(X value, float largest) {
  const float size = std::fabs(static_cast<float>(value));
  constexpr int kDropped = 24 - Digits;
  const auto bits = from_bits<uint32_t>(size);
  auto result = from_bits<float>((bits + (1U << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >>
                                 kDropped << kDropped);
  if constexpr (LeastExponent > -126) {
    // Floats near this are spaced as the subnormals are, so the addition does the rounding.
    const auto near = from_bits<float>(uint32_t{127 + LeastExponent + kDropped} << 23);
    result = bits < uint32_t{127 + LeastExponent} << 23 ? size + near - near : result;
  }
  result = result > largest ? INFINITY : result;
  return std::isnan(value) ? value : std::copysign(static_cast<X>(result), value);
}

template <Op Operation, class X>
ATTNOPS_HOST_DEVICE X on_floats(X a, X b) {
  switch (Operation) {
    case Op::Add:
      return a + b;
    case Op::Subtract:
      return a - b;
    case Op::Multiply:
      return a * b;
    case Op::Divide:
      return a / b;
    case Op::Minimum:
      return ((a < b) | std::isnan(a)) ? a : b;
    case Op::Maximum:
      return ((a > b) | std::isnan(a)) ? a : b;
    case Op::FloorDivide:
    case Op::Remainder: {
      // As in Python, the remainder is exact and has the divisor's sign, and the quotient fits it.
      const X rest = std::fmod(a, b);
      const bool changes_side = rest != 0 && (rest < 0) != (b < 0);
      if (Operation == Op::Remainder) {
        return changes_side ? rest + b : rest;
      }
      return b == 0 ? a / b : std::rint((a - rest) / b) - (changes_side ? 1 : 0);
    }
    case Op::Power:
      return std::pow(a, b);
    case Op::Abs:
      return std::fabs(a);
    case Op::Floor:
      return std::floor(a);
    case Op::Sqrt:
      return std::sqrt(a);
    case Op::Exp:
      return std::exp(a);
    case Op::Exp2:
      return std::exp2(a);
    case Op::Log:
      return std::log(a);
    case Op::Log2:
      return std::log2(a);
    case Op::Log1p:
      return std::log1p(a);
    case Op::Tanh:
      return std::tanh(a);
    case Op::Sigmoid:
      return 1 / (1 + std::exp(-a));
    case Op::Sin:
      return std::sin(a);
    case Op::Cos:
      return std::cos(a);
    case Op::RoundToFloat16:
      return rounded_to<11, -14>(a, 65504.0F);
    default:
      return rounded_to<8, -126>(a, INFINITY);
  }
}

/// A comparison gives an int32_t. An operation on one number ignores b.
template <Op Operation, class X>
ATTNOPS_HOST_DEVICE auto apply(X a, X b) {
  if constexpr (Operation == Op::Equal) {
    return static_cast<int32_t>(a == b);
  } else if constexpr (Operation == Op::NotEqual) {
    return static_cast<int32_t>(a != b);
  } else if constexpr (Operation == Op::Less) {
    return static_cast<int32_t>(a < b);
  } else if constexpr (Operation == Op::LessOrEqual) {
    return static_cast<int32_t>(a <= b);
  } else if constexpr (std::is_integral_v<X>) {
    return on_integers<Operation>(a, b);
  } else {
    return on_floats<Operation>(a, b);
  }
}

template <Op Value>
struct OpTag {
  static constexpr Op kOp = Value;
};

/// Calls visit(OpTag<op>{}), for an operation from Equal on that X has.
template <class X, Op First = Op::Equal, class Visit>
ATTNOPS_HOST_DEVICE auto with_operation(Op op, const Visit& visit) {
  if constexpr (First == (std::is_integral_v<X> ? Op::ShiftRight : Op::RoundToBFloat16)) {
    return visit(OpTag<First>{});
  } else {
    constexpr Op kNext = First == Op::Abs && !std::is_integral_v<X>
                             ? Op::Divide
                             : static_cast<Op>(static_cast<int>(First) + 1);
    return op == First ? visit(OpTag<First>{}) : with_operation<X, kNext>(op, visit);
  }
}

}  // namespace attnops::core
