#include "program/graph.h"

#include <algorithm>
#include <array>
#include <bit>

#include "program/ranges.h"

namespace attnops::program {
namespace {

using core::Step;

Type integer_type(std::initializer_list<Interval> ranges) {
  const auto fits = [](Interval range) { return range.is_within({INT32_MIN, INT32_MAX}); };
  return std::ranges::all_of(ranges, fits) ? Type::Int32 : Type::Int64;
}

Domain joined(Domain a, Domain b) {
  if (a == Domain::Head || b == Domain::Head) {
    return std::max(a, b);
  }
  return a == b ? a : Domain::Pair;
}

}  // namespace

Id Graph::append(const Node& node) {
  nodes_.push_back(node);
  if (node.step.domain == Domain::Head && node.step.type < Type::Float32) {
    nodes_.back().slopes = {0, 0};
  }
  return size() - 1;
}

Id Graph::shared(const Node& node) {
  const Step& step = node.step;
  const Key key{step.op,          step.type,        step.operands[0],
                step.operands[1], step.operands[2], step.immediate};
  const auto [place, is_new] = known_.emplace(key, size());
  return is_new ? append(node) : place->second;
}

Node Graph::node_of(Op op, Type type, std::initializer_list<Id> operands) {
  Node node;
  node.step = {.op = op, .type = type, .operand_type = type, .operands = {kNone, kNone, kNone}};
  for (const Id operand : operands) {
    node.step.domain = joined(node.step.domain, domain(operand));
  }
  std::ranges::transform(operands, node.step.operands, [&](Id operand) {
    return node.step.domain == Domain::Pair ? spread(operand) : operand;
  });
  return node;
}

Id Graph::spread(Id value) {
  if (domain(value) != Domain::Row) {
    return value;
  }
  Node node = nodes_[value];
  node.step = {Op::Spread, type(value), type(value), Domain::Pair,
               {},         {},          {},          {value, kNone, kNone}};
  return shared(node);
}

Id Graph::input(Op op) {
  Node node = node_of(op, op >= Op::Score ? score_type_ : Type::Int32, {});
  const auto set = [&](Domain along, int64_t low, int64_t count, int of_query, int of_key) {
    node.step.domain = along;
    node.step.immediate = count - 1;
    node.range = {low, count - 1};
    node.slopes = {of_query, of_key};
  };
  if (op == Op::Batch || op == Op::Head) {
    set(Domain::Head, 0, op == Op::Batch ? sizes_.batches : sizes_.heads, 0, 0);
  } else if (op == Op::Query) {
    set(Domain::Row, 0, sizes_.queries, 1, 0);
  } else if (op == Op::Key) {
    set(Domain::Column, 0, sizes_.keys, 0, 1);
  } else if (op == Op::Distance) {
    set(Domain::Diagonal, 1 - sizes_.queries, sizes_.keys, -1, 1);
  } else {
    node.step.domain = Domain::Pair;
  }
  return shared(node);
}

Id Graph::integer(int64_t value) {
  Node node = node_of(Op::Constant, integer_type({{value, value}}), {});
  node.step.immediate = value;
  node.range = {value, value};
  return shared(node);
}

Id Graph::real(double value, Type type) {
  Node node = node_of(Op::Constant, type, {});
  node.step.immediate = type == Type::Float32 ? std::bit_cast<uint32_t>(static_cast<float>(value))
                                              : std::bit_cast<int64_t>(value);
  return shared(node);
}

Id Graph::fault() {
  Node node = node_of(Op::Constant, score_type_, {});
  node.step.immediate = score_type_ == Type::Float32 ? core::kFloatFault : core::kDoubleFault;
  return shared(node);
}

Id Graph::convert(Id value, Type to) {
  if (type(value) == to) {
    return value;
  }
  Node node = node_of(Op::Convert, to, {value});
  node.step.operand_type = type(value);
  if (!is_float(value) && to < Type::Float32) {
    node.range = nodes_[value].range;
    node.slopes = nodes_[value].slopes;
  }
  return shared(node);
}

Id Graph::apply(Op op, Id a, Id b) {
  b = b == kNone ? a : b;
  const Node x = nodes_[a];
  const Node y = nodes_[b];
  const bool compares = op <= Op::LessOrEqual;
  const Interval range = compares ? Interval{0, 1} : range_of(op, x.range, y.range);
  if (!is_float(a) && (op == Op::Add || op == Op::Multiply)) {
    const Interval neutral = op == Op::Add ? Interval{0, 0} : Interval{1, 1};
    if (x.range.is_within(neutral) || y.range.is_within(neutral)) {
      return x.range.is_within(neutral) ? b : a;
    }
  }
  const Type common = is_float(a) ? type(a) : integer_type({x.range, y.range, range});
  Node node = node_of(op, common, {convert(a, common), convert(b, common)});
  node.step.type = compares ? Type::Int32 : common;
  node.range = is_float(a) && !compares ? Interval{} : range;
  if (x.slopes && y.slopes) {
    const auto [x_query, x_key] = *x.slopes;
    const auto [y_query, y_key] = *y.slopes;
    if (op == Op::Add || op == Op::Subtract) {
      const uint64_t sign = op == Op::Add ? 1 : -1;
      node.slopes = {x_query + sign * y_query, x_key + sign * y_key};
    } else if (op == Op::Multiply && (y.step.op == Op::Constant || x.step.op == Op::Constant)) {
      const uint64_t factor = (y.step.op == Op::Constant ? y : x).range.low;
      node.slopes = {(x_query + y_query) * factor, (x_key + y_key) * factor};
    }
  }
  const Id id = shared(node);
  const bool moves_with_distance =
      domain(id) == Domain::Pair && node.slopes && node.slopes->first + node.slopes->second == 0;
  return moves_with_distance ? at_first_query(id) : id;
}

/// For a value that has slopes: what it is for query 0 and the key at the same distance.
Id Graph::at_first_query(Id value) {
  const Step step = nodes_[value].step;
  if (step.domain == Domain::Head || step.domain == Domain::Diagonal) {
    return value;
  }
  if (step.op == Op::Query || step.op == Op::Key) {
    return step.op == Op::Query ? integer(0) : input(Op::Distance);
  }
  if (!at_first_query_.contains(value)) {
    const Id a = at_first_query(step.operands[0]);
    const Id result = step.op == Op::Convert || step.op == Op::Spread
                          ? a
                          : apply(step.op, a, at_first_query(step.operands[1]));
    at_first_query_[value] = result;
  }
  return at_first_query_[value];
}

Id Graph::select(Id condition, Id if_true, Id if_false) {
  const Interval a = nodes_[if_true].range;
  const Interval b = nodes_[if_false].range;
  const Type common = is_float(if_true) ? type(if_true) : integer_type({a, b});
  Node node = node_of(
      Op::Select, common,
      {convert(condition, Type::Int32), convert(if_true, common), convert(if_false, common)});
  node.range = hull({a.low, a.high, b.low, b.high});
  return shared(node);
}

Id Graph::narrow(Id value, Interval range) {
  Interval& known = nodes_[value].range;
  known = {std::max(known.low, range.low), std::min(known.high, range.high)};
  return value;
}

std::pair<Id, Id> Graph::address(const std::vector<Id>& terms, bool base_takes_rows) {
  Id base = integer(0);
  Id offset = base;
  for (const Id term : terms) {
    Id& sum = domain(term) <= (base_takes_rows ? Domain::Row : Domain::Head) ? base : offset;
    sum = apply(Op::Add, sum, term);
  }
  return {convert(base, Type::Int64), convert(offset, integer_type({nodes_[offset].range}))};
}

Id Graph::load(Step access, Interval range, const std::vector<Id>& terms) {
  const bool has_keys = std::ranges::any_of(terms, [&](Id id) { return domain(id) > Domain::Row; });
  const auto [base, offset] = address(terms, has_keys);
  access.op = Op::Load;
  access.operand_type = type(offset);
  access.domain = joined(domain(base), domain(offset));
  std::ranges::copy(std::array{base, offset, kNone}, access.operands);
  // Never shared, since two tensors that lie in one place still have a gradient each.
  return append({access, range, {}});
}

Id Graph::accumulate(Step access, const std::vector<Id>& terms, Id value) {
  const auto [base, offset] = address(terms, /*base_takes_rows=*/true);
  access.op = Op::Accumulate;
  access.type = type(value);
  access.operand_type = type(offset);
  access.domain = Domain::Pair;
  if (domain(base) == Domain::Head && domain(offset) != Domain::Pair) {
    // The rows are added up in vectors, and only their total is scattered.
    Node sum = node_of(Op::Sum, type(value), {value});
    access.domain = sum.step.domain = std::max(domain(offset), Domain::Column);
    value = append(sum);
  }
  std::ranges::copy(std::array{base, offset, value}, access.operands);
  return append({access, {}, {}});
}

Steps Graph::steps_of(Id result, const std::vector<Id>& effects, Reuse reuse) const {
  // For each value that is needed, the last step that reads it.
  std::vector<Id> last_use(nodes_.size(), kNone);
  for (const Id effect : effects) {
    last_use[effect] = effect;
  }
  if (result != kNone) {
    last_use[result] = size();
  }
  for (Id id = size() - 1; id >= 0; --id) {
    for (const Id operand : nodes_[id].step.operands) {
      if (last_use[id] != kNone && operand != kNone) {
        last_use[operand] = std::max(last_use[operand], id);
      }
    }
  }

  Steps steps;
  steps.plan.slots = 1;
  std::vector<int32_t> slots(nodes_.size());
  std::vector<int32_t> free_slots;
  const auto is_passing = [&](const Step& step) {
    return reuse == Reuse::All || (step.domain == Domain::Pair && step.op > Op::Gradient);
  };
  Id last = kNone;
  for (Id id = 0; id < size(); ++id) {
    if (last_use[id] == kNone) {
      continue;
    }
    Step step = nodes_[id].step;
    // A result takes its slot before its operands give theirs up, so they never overlap.
    if (is_passing(step) && !free_slots.empty()) {
      step.slot = free_slots.back();
      free_slots.pop_back();
    } else {
      step.slot = steps.plan.slots++;
    }
    slots[id] = step.slot;
    for (int32_t& operand : step.operands) {
      if (operand != kNone && last_use[operand] == id && is_passing(nodes_[operand].step)) {
        free_slots.push_back(slots[operand]);
        last_use[operand] = kNone;
      }
      operand = operand == kNone ? 0 : slots[operand];
    }
    steps.plan.reads_score |= step.op == Op::Score;
    steps.list.push_back(step);
    last = id;
  }
  steps.plan.has_result = result != kNone;
  if (result != kNone && (result != last || domain(result) != Domain::Pair ||
                          nodes_[result].step.op <= Op::Gradient)) {
    Step copy{domain(result) == Domain::Row ? Op::Spread : Op::Convert, type(result), type(result),
              Domain::Pair};
    copy.slot = steps.plan.slots++;
    copy.operands[0] = slots[result];
    steps.list.push_back(copy);
  }
  steps.plan.count = static_cast<int32_t>(steps.list.size());
  return steps;
}

}  // namespace attnops::program
