#pragma once

#include "core/arithmetic.h"

// Runs a plan for one pair. A GPU's thread does that for each of its pairs, and the host does it to
// say what went wrong at one.
namespace attnops::core {

/// A slot. It holds both types of integer as int64_t.
struct Value {
  int64_t bits;

  template <class X>
  ATTNOPS_HOST_DEVICE static Value of(X number) {
    if constexpr (std::is_integral_v<X>) {
      return Value{static_cast<int64_t>(number)};
    } else {
      using Bits = std::conditional_t<sizeof(X) == 4, uint32_t, int64_t>;
      return Value{static_cast<int64_t>(from_bits<Bits>(number))};
    }
  }

  template <class X>
  ATTNOPS_HOST_DEVICE X as() const {
    return number_in<X>(bits);
  }
};

/// Calls visit(X{}) for the type in which a Value holds `type`.
template <class Visit>
ATTNOPS_HOST_DEVICE Value with_held_type(Type type, const Visit& visit) {
  if (type == Type::Float32) {
    return visit(float{});
  }
  return type == Type::Float64 ? visit(double{}) : visit(int64_t{});
}

/// For Convert, and for the operations from Equal on.
ATTNOPS_OUT_OF_LINE Value calculate(Op op, Type type, Type operand_type, Value a, Value b) {
  return with_held_type(operand_type, [&](auto operand) {
    using X = decltype(operand);
    if (op == Op::Convert) {
      return with_held_type(
          type, [&](auto result) { return Value::of(converted<decltype(result)>(a.as<X>())); });
    }
    return with_operation<X>(
        op, [&](auto tag) { return Value::of(apply<decltype(tag)::kOp>(a.as<X>(), b.as<X>())); });
  });
}

/// Gives the last step's value. `machine` has read<X>(address) and accumulate(step, index, value).
template <class Machine>
ATTNOPS_HOST_DEVICE Value run_for_pair(const Plan& plan, const Place& place, Value score,
                                       Value gradient, Value* slots, const Machine& machine) {
  Value result{};
  slots[0] = result;
  ATTNOPS_ROLLED
  for (int32_t n = 0; n < plan.count; ++n) {
    const auto step = machine.template read<Step>(plan.steps + n);
    const Value a = slots[step.operands[0]];
    const Value b = slots[step.operands[1]];
    switch (step.op) {
      case Op::Constant:
        result = {step.immediate};
        break;
      case Op::Batch:
      case Op::Head:
        result = {step.op == Op::Batch ? place.batch : place.head};
        break;
      case Op::Query:
      case Op::Key:
        result = {step.op == Op::Query ? place.query : place.key};
        break;
      case Op::Distance:
        result = {place.key - place.query};
        break;
      case Op::Score:
      case Op::Gradient:
        result = step.op == Op::Score ? score : gradient;
        break;
      case Op::Spread:
      case Op::Sum:
        result = a;
        break;
      case Op::Select:
        result = a.bits != 0 ? b : slots[step.operands[2]];
        break;
      case Op::Load:
        result = with_format(step.element, [&](auto format) {
          using Stored = typename decltype(format)::Stored;
          const Stored* address = from_bits<const Stored*>(step.immediate) + (a.bits + b.bits);
          return Value::of(format.value(machine.template read<Stored>(address)));
        });
        break;
      case Op::Accumulate:
        machine.accumulate(step, a.bits + b.bits, slots[step.operands[2]]);
        break;
      default:
        result = calculate(step.op, step.type, step.operand_type, a, b);
    }
    slots[step.slot] = result;
  }
  return result;
}

}  // namespace attnops::core
