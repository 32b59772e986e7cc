#pragma once

#include "program/graph.h"
#include "program/source.h"

namespace attnops::program {

/// A captured tensor. Strides count elements.
struct Table {
  const void* data = nullptr;
  Element element = Element::Float32;
  std::vector<int64_t> sizes, strides;
};

/// Where the gradient of a captured tensor is summed. It is contiguous.
struct GradientSums {
  bool is_wanted = false;
  void* own = nullptr;  // of float or double, as `element` says
  Element element = Element::Float64;
  int64_t offset = 0;  // in core::CapturedGradients::sums, if it has none of its own
};

/// A source, bound to the sizes and the tensors of one call.
class Function {
 public:
  Function(const Source& source, Kind kind, Sizes sizes, Type score_type,
           std::vector<Table> tables);

  /// core::Programs::score, or its mask.
  Steps logit(Reuse reuse) const;
  /// core::Programs::derivative. `sums` has an entry for each tensor.
  Steps derivative(const std::vector<GradientSums>& sums, Reuse reuse);

  core::Owners owners_of(size_t tensor) const;

  /// What went wrong at a pair, or "" if nothing did. It reads the tensors on the host.
  std::string describe_fault(const core::Place& place) const;

 private:
  /// A value, and the bool that says where it rests on a fault.
  struct Lowered {
    Id value = kNone;
    Id is_spoiled = kNone;
  };
  struct Check {
    Id fails;
    Id index;  // or kNone for a division
    size_t tensor, axis;
  };
  struct Lookup {
    size_t tensor;
    std::vector<Id> indices;  // in range
  };

  // lowering.cpp
  Lowered lower(const Source& source, const Instruction& instruction,
                const std::vector<Lowered>& earlier);
  Id cast(const Instruction& from, Id value, Element to);
  Id wrap(Id value, Element to);
  Id look_up(size_t tensor, const std::vector<Id>& indices, Id& is_spoiled);
  Id calculate(const Instruction& instruction, Id a, Id b, Id& is_spoiled);
  Id power(const Instruction& base, const Instruction& exponent, Id a, Id b);
  Id number(double value, Id like);
  Id either(Id a, Id b);
  Id negated(Id condition);
  std::vector<Id> terms_of(const std::vector<Id>& indices, const std::vector<int64_t>& strides);
  // derivative.cpp
  Id share_of(Id result, int operand, Id gradient);

  Graph graph_;
  std::vector<Table> tables_;
  std::vector<Check> checks_;
  std::map<Id, Lookup> lookups_;
  Id result_ = kNone;  // a score_mod's own
  Id logit_ = kNone;   // with its faults
};

}  // namespace attnops::program
