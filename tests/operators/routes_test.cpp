// A result's bits do not depend on the way that a call takes to the kernels, or through them.
#include <ATen/record_function.h>
#include <gtest/gtest.h>

#include <set>
#include <string>

#include "support/accuracy.h"
#include "support/device.h"

namespace attnops::test {
namespace {

std::set<std::string> observed_operators;

/// As the profiler does.
class OperatorObserver {
 public:
  OperatorObserver()
      : handle_(at::addThreadLocalCallback(at::RecordFunctionCallback(
            [](const at::RecordFunction& function) -> std::unique_ptr<at::ObserverContext> {
              observed_operators.insert(function.name());
              return nullptr;
            }))) {
    observed_operators.clear();
  }
  ~OperatorObserver() { at::removeCallback(handle_); }

 private:
  at::CallbackHandle handle_;
};

TEST(Routes, AnObserverSeesEachOperatorAndChangesNoBit) {
  const Call call = make_call({.op = Operator::with_lse, .is_causal = true});
  const Results direct = evaluate(call);
  const OperatorObserver observer;
  EXPECT_TRUE(has_same_bits(direct, evaluate(call)));
  EXPECT_TRUE(observed_operators.contains("attnops::attention_with_lse"));
  EXPECT_TRUE(observed_operators.contains("attnops::_attention"));
}

TEST(Routes, ACallThatSavesNothingGivesTheSameOutput) {
  for (const Operator op : {Operator::attention, Operator::weights, Operator::packed}) {
    Call call =
        make_call({.op = op, .query_axes = op == Operator::packed ? Sizes{2} : Sizes{2, 2}});
    const at::Tensor inferred = run_operator(call).output;
    call.query.requires_grad_();
    EXPECT_TRUE(run_operator(call).output.equal(inferred)) << name_of(op);
  }
}

// Made on the device, since a copy to it would record a graph of its own.
TEST(Routes, InferenceTensorsRecordNoGraph) {
  at::Tensor x;
  {
    const c10::InferenceMode inference;
    x = make_call({}).query.detach().to(tested_device).requires_grad_();
  }
  EXPECT_FALSE(attention(x, x, x).requires_grad());
}

// Saved tensors can come back in another layout, and the backward pass must find the same logits.
TEST(Routes, TransposedKeysChangeNoBit) {
  for (const at::ScalarType dtype : {at::kDouble, at::kFloat, at::kBFloat16}) {
    for (const int64_t queries : {1, 2, 3, 20}) {
      for (const int64_t dim : {5, 64, 77}) {
        Case c{
            .op = Operator::with_lse, .dtype = dtype, .queries = queries, .keys = 45, .dim = dim};
        const Results plain = evaluate(make_call(c));
        c.layouts.key = Layout::transposed;
        EXPECT_TRUE(has_same_bits(plain, evaluate(make_call(c)))) << c;
      }
    }
  }
}

}  // namespace
}  // namespace attnops::test
