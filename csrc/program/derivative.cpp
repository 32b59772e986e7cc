// Differentiates a score_mod once, in reverse. The rules are PyTorch's, at ties and kinks too, and
// every gradient has the score's type.
#include <bit>
#include <numbers>

#include "program/function.h"

namespace attnops::program {

/// What one operand of `result` gets of its gradient, or kNone for nothing.
Id Function::share_of(Id result, int operand, Id gradient) {
  const core::Step step = graph_[result].step;
  const Type type = graph_.score_type();
  const auto constant = [&](double value) { return graph_.real(value, type); };
  const auto value = [&](Id id) { return graph_.convert(id, type); };
  const auto times = [&](Id a, Id b) { return graph_.apply(Op::Multiply, a, b); };
  const auto over = [&](Id a, Id b) { return graph_.apply(Op::Divide, a, b); };
  const auto minus = [&](Id a, Id b) { return graph_.apply(Op::Subtract, a, b); };
  const auto is_zero = [&](Id id) { return graph_.apply(Op::Equal, id, number(0, id)); };
  const auto negative = [&](Id id) { return times(id, constant(-1)); };
  const Id zero = constant(0);
  const Id a = step.operands[0];
  const Id b = step.operands[1];
  switch (step.op) {
    case Op::Spread:
    case Op::Convert:
    case Op::RoundToFloat16:
    case Op::RoundToBFloat16:
    case Op::Add:
      return gradient;
    case Op::Select:
      return operand == 1 ? graph_.select(a, gradient, zero) : graph_.select(a, zero, gradient);
    case Op::Subtract:
      return operand == 0 ? gradient : negative(gradient);
    case Op::Multiply:
      return times(gradient, value(step.operands[1 - operand]));
    case Op::Divide:
      return times(gradient, over(operand == 0 ? constant(1) : negative(value(result)), value(b)));
    case Op::Remainder:
      return operand == 0 ? gradient
                          : times(gradient, negative(value(graph_.apply(Op::FloorDivide, a, b))));
    case Op::Minimum:
    case Op::Maximum: {
      const Id loses = (step.op == Op::Maximum) == (operand == 0) ? graph_.apply(Op::Less, a, b)
                                                                  : graph_.apply(Op::Less, b, a);
      const Id half = times(gradient, constant(0.5));
      return graph_.select(loses, zero,
                           graph_.select(graph_.apply(Op::Equal, a, b), half, gradient));
    }
    case Op::Power:
      if (operand == 0) {
        const Id lowered = graph_.apply(Op::Power, a, minus(b, number(1, b)));
        return graph_.select(is_zero(b), zero, times(gradient, value(times(b, lowered))));
      }
      return graph_.select(
          graph_.apply(Op::And, is_zero(a), graph_.apply(Op::LessOrEqual, number(0, b), b)), zero,
          times(gradient, value(times(result, graph_.apply(Op::Log, a)))));
    case Op::Abs:
      return times(gradient, value(minus(graph_.apply(Op::Less, number(0, a), a),
                                         graph_.apply(Op::Less, a, number(0, a)))));
    case Op::Sqrt:
      return over(gradient, times(value(result), constant(2)));
    case Op::Exp:
      return times(gradient, value(result));
    case Op::Exp2:
      return times(gradient, times(value(result), constant(std::numbers::ln2)));
    case Op::Log:
      return over(gradient, value(a));
    case Op::Log2:
      return over(gradient, times(value(a), constant(std::numbers::ln2)));
    case Op::Log1p:
      return over(gradient, graph_.apply(Op::Add, value(a), constant(1)));
    case Op::Tanh:
      return times(gradient, minus(constant(1), times(value(result), value(result))));
    case Op::Sigmoid:
      return times(gradient, times(value(result), minus(constant(1), value(result))));
    case Op::Sin:
      return times(gradient, value(graph_.apply(Op::Cos, a)));
    case Op::Cos:
      return times(gradient, negative(value(graph_.apply(Op::Sin, a))));
    default:
      return kNone;
  }
}

Steps Function::derivative(const std::vector<GradientSums>& sums, Reuse reuse) {
  // Whether a value leads back to something that takes a gradient.
  std::vector<bool> is_learned(result_ + 1);
  for (Id id = 0; id <= result_; ++id) {
    const core::Step& step = graph_[id].step;
    bool leads_back = step.op == Op::Score;
    for (const Id operand : step.operands) {
      leads_back |= operand != kNone && is_learned[operand];
    }
    is_learned[id] = graph_.is_float(id) &&
                     (step.op == Op::Load ? sums[lookups_.at(id).tensor].is_wanted : leads_back);
  }

  const Id given = graph_.input(Op::Gradient);
  const Id zero = graph_.real(0, graph_.score_type());
  // A hidden pair's gradient is 0, and stays so even where the function has no finite slope.
  const auto where_visible = [&](Id gradient) {
    return gradient == given ? given
                             : graph_.select(graph_.apply(Op::Equal, given, zero), zero, gradient);
  };
  std::vector<Id> gradients(result_ + 1, kNone);
  gradients[result_] = given;
  Id of_score = zero;
  std::vector<Id> effects;
  for (Id id = result_; id >= 0; --id) {
    const core::Step step = graph_[id].step;
    if (gradients[id] == kNone || !is_learned[id]) {
      continue;
    }
    if (step.op == Op::Score) {
      of_score = gradients[id];
    } else if (step.op == Op::Load) {
      const auto& [tensor, indices] = lookups_.at(id);
      const GradientSums& target = sums[tensor];
      std::vector<int64_t> strides(indices.size(), 1);
      for (size_t axis = indices.size(); axis-- > 1;) {
        strides[axis - 1] = strides[axis] * tables_[tensor].sizes[axis];
      }
      const bool is_own = target.own != nullptr;
      effects.push_back(graph_.accumulate(
          {.element = target.element,
           .has_own_sums = is_own,
           .immediate = is_own ? std::bit_cast<int64_t>(target.own) : target.offset},
          terms_of(indices, strides), where_visible(gradients[id])));
    } else {
      // An operation on one number names it twice.
      const int operands = step.op == Op::Abs || step.op > Op::Divide ? 1 : 3;
      for (int n = 0; n < operands; ++n) {
        const Id operand = step.operands[n];
        const Id share =
            operand != kNone && is_learned[operand] ? share_of(id, n, gradients[id]) : kNone;
        if (share != kNone) {
          Id& total = gradients[operand];
          total = total == kNone ? share : graph_.apply(Op::Add, total, share);
        }
      }
    }
  }
  return graph_.steps_of(of_score == given ? kNone : where_visible(of_score), effects, reuse);
}

}  // namespace attnops::program
