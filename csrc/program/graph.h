#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "core/plan.h"

namespace attnops::program {

using core::Domain;
using core::Op;
using core::Type;

/// A value of a Graph, by its number.
using Id = int32_t;
constexpr Id kNone = -1;

/// Both ends belong to it.
struct Interval {
  int64_t low = INT64_MIN;
  int64_t high = INT64_MAX;

  bool is_within(Interval other) const { return other.low <= low && high <= other.high; }
};

struct Node {
  core::Step step;  // whose operands are Ids
  /// Of an integer, at every pair. Indices rest on it, so it must hold for any tensor's values.
  Interval range;
  /// If an integer is the query and the key times these, plus what depends on neither.
  std::optional<std::pair<uint64_t, uint64_t>> slopes;
};

struct Sizes {
  int64_t batches, heads, queries, keys;  // each at least 1
};

/// The steps of a plan, with the memory that core::Plan points to.
struct Steps {
  std::vector<core::Step> list;
  core::Plan plan;  // but for its pointer

  core::Plan view() const {
    core::Plan whole = plan;
    whole.steps = list.data();
    return whole;
  }
};

/// Which values may take the slot of one that is no longer needed. The CPU computes the others
/// once for many pairs, and so must keep them.
enum class Reuse : uint8_t { Pairs, All };

/// Builds steps. It computes no value twice, finds each one's domain, and holds each integer in the
/// narrowest type that its range allows. Operands must be all integers, or floats of one type.
class Graph {
 public:
  Graph(Sizes sizes, Type score_type) : sizes_(sizes), score_type_(score_type) {}

  const Node& operator[](Id id) const { return nodes_[id]; }
  Id size() const { return static_cast<Id>(nodes_.size()); }
  Type score_type() const { return score_type_; }
  Type type(Id id) const { return nodes_[id].step.type; }
  bool is_float(Id id) const { return type(id) >= Type::Float32; }

  /// From Batch to Gradient.
  Id input(Op op);
  Id integer(int64_t value);
  Id real(double value, Type type);
  Id fault();

  Id convert(Id value, Type to);
  /// From Equal on.
  Id apply(Op op, Id a, Id b = kNone);
  Id select(Id condition, Id if_true, Id if_false);
  /// For a range that the operations alone do not show.
  Id narrow(Id value, Interval range);

  /// `terms` add up to the number of an element. `access` has the fields that name the memory.
  Id load(core::Step access, Interval range, const std::vector<Id>& terms);
  Id accumulate(core::Step access, const std::vector<Id>& terms, Id value);

  /// The steps that `result`, if there is one, and the effects need.
  Steps steps_of(Id result, const std::vector<Id>& effects, Reuse reuse) const;

 private:
  using Key = std::tuple<Op, Type, Id, Id, Id, int64_t>;

  Id append(const Node& node);
  Id shared(const Node& node);
  Node node_of(Op op, Type type, std::initializer_list<Id> operands);
  Id spread(Id value);
  Id at_first_query(Id value);
  /// A base, which is the same for a whole row, and an offset.
  std::pair<Id, Id> address(const std::vector<Id>& terms, bool base_takes_rows);
  Domain domain(Id id) const { return nodes_[id].step.domain; }

  Sizes sizes_;
  Type score_type_;
  std::vector<Node> nodes_;
  std::map<Key, Id> known_;
  std::map<Id, Id> at_first_query_;
};

}  // namespace attnops::program
