// From a source's instructions to a graph's steps: casts, the checks of indices, and addresses.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/pair_interpreter.h"
#include "program/function.h"

namespace attnops::program {
namespace {

Interval range_of_element(Element element) {
  constexpr std::array<Interval, 5> kNarrow = {
      {{0, 1}, {0, 255}, {-128, 127}, {-32768, 32767}, {INT32_MIN, INT32_MAX}}};
  return element < Element::Int64 ? kNarrow.at(static_cast<size_t>(element)) : Interval{};
}

Type type_of(Element element) {
  if (is_floating(element)) {
    return element == Element::Float64 ? Type::Float64 : Type::Float32;
  }
  return element == Element::Int64 ? Type::Int64 : Type::Int32;
}

/// For the instructions that are one step.
Op op_of(Name name) {
  static const std::map<Name, Op> ops = {{Name::Score, Op::Score},
                                         {Name::Batch, Op::Batch},
                                         {Name::Head, Op::Head},
                                         {Name::Query, Op::Query},
                                         {Name::Key, Op::Key},
                                         {Name::Add, Op::Add},
                                         {Name::Sub, Op::Subtract},
                                         {Name::Mul, Op::Multiply},
                                         {Name::Div, Op::Divide},
                                         {Name::FloorDivide, Op::FloorDivide},
                                         {Name::Remainder, Op::Remainder},
                                         {Name::Minimum, Op::Minimum},
                                         {Name::Maximum, Op::Maximum},
                                         {Name::ClampMin, Op::Maximum},
                                         {Name::ClampMax, Op::Minimum},
                                         {Name::Abs, Op::Abs},
                                         {Name::Eq, Op::Equal},
                                         {Name::Ne, Op::NotEqual},
                                         {Name::Lt, Op::Less},
                                         {Name::Le, Op::LessOrEqual},
                                         {Name::And, Op::And},
                                         {Name::Or, Op::Or},
                                         {Name::Xor, Op::Xor},
                                         {Name::ShiftRight, Op::ShiftRight},
                                         {Name::Exp, Op::Exp},
                                         {Name::Exp2, Op::Exp2},
                                         {Name::Log, Op::Log},
                                         {Name::Log2, Op::Log2},
                                         {Name::Log1p, Op::Log1p},
                                         {Name::Sqrt, Op::Sqrt},
                                         {Name::Tanh, Op::Tanh},
                                         {Name::Sigmoid, Op::Sigmoid},
                                         {Name::Sin, Op::Sin},
                                         {Name::Cos, Op::Cos}};
  return ops.at(name);
}

double value_of(const Instruction& instruction) {
  if (!instruction.is_number()) {
    return NAN;
  }
  return instruction.name == Name::Float ? instruction.real
                                         : static_cast<double>(instruction.integer);
}

struct Host {
  template <class X>
  X read(const X* address) const {
    return *address;
  }
  void accumulate(const core::Step&, int64_t, core::Value) const {}
};

}  // namespace

Function::Function(const Source& source, Kind kind, Sizes sizes, Type score_type,
                   std::vector<Table> tables)
    : graph_(sizes, score_type), tables_(std::move(tables)) {
  std::vector<Lowered> values;
  values.reserve(source.size());
  for (const Instruction& instruction : source) {
    values.push_back(instruction.is_used ? lower(source, instruction, values) : Lowered{});
  }
  const auto [result, is_spoiled] = values.back();
  const Id hidden = graph_.real(-INFINITY, score_type);
  logit_ = result_ =
      kind == Kind::Score ? result : graph_.select(result, graph_.input(Op::Score), hidden);
  if (checks_.empty()) {
    return;
  }
  // A fault is forgiven only where the pair is hidden, and would be so whatever had been read.
  Id any_fails = kNone;
  for (const Check& check : checks_) {
    any_fails = either(any_fails, check.fails);
  }
  if (any_fails != is_spoiled) {
    const Id is_visible = kind == Kind::Score ? graph_.apply(Op::NotEqual, result, hidden) : result;
    any_fails = either(is_spoiled, graph_.apply(Op::And, is_visible, any_fails));
  }
  logit_ = graph_.select(any_fails, graph_.fault(), result_);
}

Steps Function::logit(Reuse reuse) const {
  const bool changes_nothing = graph_[logit_].step.op == Op::Score;
  Steps steps = graph_.steps_of(changes_nothing ? kNone : logit_, {}, reuse);
  steps.plan.may_fault = !checks_.empty();
  return steps;
}

Id Function::number(double value, Id like) {
  return graph_.is_float(like) ? graph_.real(value, graph_.type(like))
                               : graph_.integer(static_cast<int64_t>(value));
}

/// kNone is false.
Id Function::either(Id a, Id b) {
  return a == kNone || b == kNone || a == b ? std::max(a, b) : graph_.apply(Op::Or, a, b);
}

Id Function::negated(Id condition) {
  return graph_.apply(Op::Xor, condition, graph_.integer(1));
}

Function::Lowered Function::lower(const Source& source, const Instruction& instruction,
                                  const std::vector<Lowered>& earlier) {
  const Name name = instruction.name;
  if (name <= Name::Key) {
    return {graph_.input(op_of(name))};
  }
  if (instruction.is_number()) {
    return {};  // it is made in the type of each use
  }
  Id is_spoiled = kNone;
  std::vector<Id> values;
  std::vector<Id> spoiled;
  for (const size_t operand : instruction.operands) {
    const bool is_condition = name == Name::Where && values.empty();
    values.push_back(cast(source[operand], earlier[operand].value,
                          is_condition ? Element::Bool : instruction.common));
    const Id own = earlier[operand].is_spoiled;
    spoiled.push_back(own == kNone ? graph_.integer(0) : own);
    is_spoiled = either(is_spoiled, own);
  }
  if (name == Name::Load) {
    const Id value = look_up(instruction.integer, values, is_spoiled);
    return {value, is_spoiled};
  }
  if (name == Name::Cast || name == Name::Return) {
    return {values[0], is_spoiled};
  }
  if (name == Name::Where) {
    if (is_spoiled != kNone) {
      is_spoiled = either(earlier[instruction.operands[0]].is_spoiled,
                          graph_.select(values[0], spoiled[1], spoiled[2]));
    }
    return {graph_.select(values[0], values[1], values[2]), is_spoiled};
  }
  if (name == Name::And && instruction.type == Element::Bool && is_spoiled != kNone) {
    for (int n = 0; n < 2; ++n) {  // a sound false decides it
      is_spoiled = graph_.apply(Op::And, is_spoiled, either(values[n], spoiled[n]));
    }
  }
  const Id value = name == Name::Pow ? power(source[instruction.operands[0]],
                                             source[instruction.operands[1]], values[0], values[1])
                                     : calculate(instruction, values[0], values.back(), is_spoiled);
  return {is_floating(instruction.type) ? value : wrap(value, instruction.type), is_spoiled};
}

Id Function::cast(const Instruction& from, Id value, Element to) {
  if (from.is_number() && is_floating(to)) {
    value = graph_.real(value_of(from), type_of(to));
  } else if (from.is_number()) {
    value = from.name == Name::Float ? graph_.real(from.real, Type::Float64)
                                     : graph_.integer(from.integer);
  }
  if (!is_floating(to)) {
    const bool truncates = graph_.is_float(value) && to != Element::Bool;
    return wrap(truncates ? graph_.convert(value, Type::Int64) : value, to);
  }
  value = graph_.convert(value, type_of(to));
  if (to == widened(to)) {
    return value;
  }
  return graph_.apply(to == Element::Float16 ? Op::RoundToFloat16 : Op::RoundToBFloat16, value);
}

/// Brings an integer into the range of its dtype.
Id Function::wrap(Id value, Element to) {
  const Interval range = range_of_element(to);
  if (!graph_.is_float(value) && graph_[value].range.is_within(range)) {
    return value;
  }
  if (to == Element::Bool) {
    return graph_.apply(Op::NotEqual, value, number(0, value));
  }
  const Id lifted = graph_.apply(Op::Add, value, graph_.integer(-range.low));
  const Id low_bits = graph_.apply(Op::And, lifted, graph_.integer(range.high - range.low));
  return graph_.apply(Op::Add, low_bits, graph_.integer(range.low));
}

Id Function::calculate(const Instruction& instruction, Id a, Id b, Id& is_spoiled) {
  const Name name = instruction.name;
  const bool is_float = graph_.is_float(a);
  const Interval second = graph_[b].range;
  switch (name) {
    case Name::Gt:
    case Name::Ge:
      return graph_.apply(name == Name::Gt ? Op::Less : Op::LessOrEqual, b, a);
    case Name::Neg:
      return graph_.apply(Op::Multiply, a, number(-1, a));
    case Name::Not:
      return instruction.type == Element::Bool ? negated(a)
                                               : graph_.apply(Op::Xor, a, graph_.integer(-1));
    case Name::Floor:
      return is_float ? graph_.apply(Op::Floor, a) : a;
    case Name::Rsqrt:
      return graph_.apply(Op::Divide, number(1, a), graph_.apply(Op::Sqrt, a));
    case Name::Relu:
      b = number(0, a);
      return is_float ? graph_.select(graph_.apply(Op::LessOrEqual, a, b), b, a)
                      : graph_.apply(Op::Maximum, a, b);
    case Name::ShiftLeft:
      return second.low == second.high && second.is_within({0, 62})
                 ? graph_.apply(Op::Multiply, a, graph_.integer(int64_t{1} << second.low))
                 : graph_.apply(Op::ShiftLeft, a, b);
    default:
      break;
  }
  if (is_float && (name == Name::ClampMin || name == Name::ClampMax)) {
    const Id is_beyond = name == Name::ClampMin ? graph_.apply(Op::LessOrEqual, a, b)
                                                : graph_.apply(Op::LessOrEqual, b, a);
    return graph_.select(is_beyond, b, a);
  }
  if (!is_float && (name == Name::FloorDivide || name == Name::Remainder) &&
      Interval{0, 0}.is_within(second)) {
    checks_.push_back({graph_.apply(Op::Equal, b, graph_.integer(0)), kNone, 0, 0});
    is_spoiled = either(is_spoiled, checks_.back().fails);
  }
  return graph_.apply(op_of(name), a, b);
}

/// The usual powers are cheap, and are the ones that PyTorch computes in these ways too.
Id Function::power(const Instruction& base, const Instruction& exponent, Id a, Id b) {
  const double times = value_of(exponent);
  const double size = std::fabs(times);
  const bool is_float = graph_.is_float(a);
  Id result = a;
  if (size == 2 || times == 3) {
    result = graph_.apply(Op::Multiply, a, a);
    result = times == 3 ? graph_.apply(Op::Multiply, result, a) : result;
  } else if (size == 0.5) {
    result = graph_.apply(Op::Sqrt, a);
  } else if (size != 1) {
    return is_float && value_of(base) == 2 ? graph_.apply(Op::Exp2, b)
                                           : graph_.apply(Op::Power, a, b);
  }
  return times < 0 ? graph_.apply(Op::Divide, number(1, a), result) : result;
}

std::vector<Id> Function::terms_of(const std::vector<Id>& indices,
                                   const std::vector<int64_t>& strides) {
  std::vector<Id> terms;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (strides[axis] != 0 && graph_[indices[axis]].range.high > 0) {
      terms.push_back(graph_.apply(Op::Multiply, indices[axis], graph_.integer(strides[axis])));
    }
  }
  return terms;
}

Id Function::look_up(size_t tensor, const std::vector<Id>& indices, Id& is_spoiled) {
  const Table& table = tables_[tensor];
  Lookup lookup{tensor, {}};
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const int64_t size = table.sizes[axis];
    const Id given = indices[axis];
    const Interval range = graph_[given].range;
    const Id zero = graph_.integer(0);
    Id index = given;
    if (range.low < 0) {
      index = graph_.select(graph_.apply(Op::Less, given, zero),
                            graph_.apply(Op::Add, given, graph_.integer(size)), given);
    }
    if (range.is_within({-size, size - 1})) {
      lookup.indices.push_back(graph_.narrow(index, {0, size - 1}));
      continue;
    }
    const Id safe = graph_.apply(Op::Minimum, graph_.apply(Op::Maximum, index, zero),
                                 graph_.integer(std::max<int64_t>(size - 1, 0)));
    lookup.indices.push_back(safe);
    checks_.push_back({size == 0 ? graph_.integer(1) : graph_.apply(Op::NotEqual, safe, index),
                       given, tensor, axis});
    is_spoiled = either(is_spoiled, checks_.back().fails);
  }
  const Type type = type_of(table.element);
  if (std::ranges::count(table.sizes, 0) > 0) {
    return is_floating(table.element) ? graph_.real(0, type) : graph_.integer(0);
  }
  const Id value = graph_.load(
      {.type = type, .element = table.element, .immediate = std::bit_cast<int64_t>(table.data)},
      range_of_element(table.element), terms_of(lookup.indices, table.strides));
  lookups_[value] = lookup;
  return value;
}

core::Owners Function::owners_of(size_t tensor) const {
  const auto has_axis_for = [&](Op input) {
    for (size_t axis = 0; axis < tables_[tensor].sizes.size(); ++axis) {
      if (std::ranges::all_of(lookups_, [&](const auto& entry) {
            const Lookup& lookup = entry.second;
            return lookup.tensor != tensor || graph_[lookup.indices[axis]].step.op == input;
          })) {
        return true;
      }
    }
    return false;
  };
  return {has_axis_for(Op::Batch), has_axis_for(Op::Head), has_axis_for(Op::Query)};
}

std::string Function::describe_fault(const core::Place& place) const {
  // The score is long gone, so an index that depends on it cannot be told.
  const auto evaluate = [&](Id id) -> std::optional<int64_t> {
    const Steps steps = graph_.steps_of(id, {}, Reuse::All);
    std::vector<core::Value> slots(steps.plan.slots);
    if (steps.plan.reads_score) {
      return std::nullopt;
    }
    return core::run_for_pair(steps.view(), place, {}, {}, slots.data(), Host{}).bits;
  };
  std::string likeliest;
  for (const Check& check : checks_) {
    const std::optional<int64_t> fails = evaluate(check.fails);
    if (fails == 0) {
      continue;
    }
    likeliest = "must not divide an integer by 0, got 0";
    if (check.index != kNone) {
      const std::optional<int64_t> index = evaluate(check.index);
      likeliest = "must index captured tensor " + std::to_string(check.tensor) +
                  " within the size " + std::to_string(tables_[check.tensor].sizes[check.axis]) +
                  " of its axis " + std::to_string(check.axis) + ", got " +
                  (index ? std::to_string(*index) : "an index out of range");
    }
    if (fails) {
      break;
    }
  }
  return likeliest;
}

}  // namespace attnops::program
