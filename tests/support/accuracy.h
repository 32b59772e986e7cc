#pragma once

#include <ATen/core/Tensor.h>
#include <gtest/gtest.h>

#include "support/call.h"
#include "support/evaluate.h"

namespace attnops::test {

/// 4 eps of a 16-bit dtype, or 64 eps of a wider one.
double relative_floor(at::ScalarType dtype);

/// For each result, the size of the terms that it is summed from.
using TermSizes = std::map<std::string, double>;

/// The documented accuracy rule. Against `exact`, in float64, a result may err twice as much as
/// `plain`, the same formula in `dtype` (a gradient three times as much), plus the relative floor
/// times its largest exact value. Only where that is under a sixteenth of its terms does the floor
/// follow them. Shapes and dtypes must be those of `plain`; NaN and inf must appear just where
/// `exact` has them, or overflows their dtype.
testing::AssertionResult obeys_accuracy_rule(const Results& actual, const Results& exact,
                                             const Results& plain, at::ScalarType dtype,
                                             const TermSizes& terms = {});

using Restate = std::function<Call(const Call&)>;

/// What the reference gives for a call, computed once for any number of comparisons.
class Expected {
 public:
  /// `restate` turns the call, differentiably, into one that the reference knows.
  explicit Expected(const Call& call, Derivatives derivatives = Derivatives::first,
                    Restate restate = std::identity());
  testing::AssertionResult is_met_by(const Results& actual) const;

 private:
  /// Measured when first needed, since few results cancel.
  const TermSizes& term_sizes() const;

  Call call_;
  Derivatives derivatives_;
  Restate restate_;
  Forward reference_;
  Results exact_;
  Results plain_;
  mutable TermSizes term_sizes_;
};

/// Whether the library obeys the rule for this call.
testing::AssertionResult is_accurate(const Call& call);

/// The same for a case, with each of its thread counts; a second run must repeat every bit.
testing::AssertionResult is_accurate(const Case& c);

/// Whether two results differ by no more than the relative floor times the largest expected value.
testing::AssertionResult is_close(const at::Tensor& actual, const at::Tensor& expected,
                                  at::ScalarType dtype);
testing::AssertionResult is_close(const Results& actual, const Results& expected,
                                  at::ScalarType dtype);

testing::AssertionResult has_same_bits(const Results& first, const Results& second);
testing::AssertionResult is_finite(const Results& results);
testing::AssertionResult is_zero(const at::Tensor& tensor);

}  // namespace attnops::test
