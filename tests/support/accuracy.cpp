#include "support/accuracy.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <sstream>
#include <string>

#include "support/reference.h"

namespace attnops::test {
namespace {

/// A result this many times smaller than its terms has cancelled to nearly nothing.
constexpr double kCancellation = 16;

struct Deviation {
  double error = 0;    ///< Infinite where either side is not finite and they differ.
  int64_t index = 0;   ///< Where it is largest, in row-major order.
  double largest = 0;  ///< The largest finite exact magnitude.
};

Deviation measure(const at::Tensor& actual, const at::Tensor& exact) {
  const at::Tensor actual_values = actual.to(at::kCPU, at::kDouble).contiguous();
  const at::Tensor exact_values = exact.to(at::kCPU, at::kDouble).contiguous();
  const auto* got = actual_values.const_data_ptr<double>();
  const auto* wanted = exact_values.const_data_ptr<double>();
  Deviation deviation;
  for (int64_t i = 0, count = exact.numel(); i < count; ++i) {
    if (std::isfinite(wanted[i])) {
      deviation.largest = std::max(deviation.largest, std::abs(wanted[i]));
    }
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) {
      continue;
    }
    const double difference = std::abs(got[i] - wanted[i]);
    const double error =
        std::isnan(difference) ? std::numeric_limits<double>::infinity() : difference;
    if (error > deviation.error) {
      deviation.error = error;
      deviation.index = i;
    }
  }
  return deviation;
}

Sizes coordinates(int64_t index, at::IntArrayRef sizes) {
  Sizes result(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 0;) {
    result[axis] = index % sizes[axis];
    index /= sizes[axis];
  }
  return result;
}

/// Empty when `actual` is within `allowance` plus the floor.
std::string describe_excess(const at::Tensor& actual, const at::Tensor& exact, double allowance,
                            at::ScalarType dtype, double terms = 0) {
  std::ostringstream fault;
  if (actual.sizes() != exact.sizes()) {
    fault << "shape " << actual.sizes() << ", expected " << exact.sizes();
    return fault.str();
  }
  // Infinity is the right rounding of a true value that the result's dtype cannot hold.
  const at::Tensor overflows =
      actual.isinf().logical_and(actual.eq(exact.to(actual.scalar_type())));
  const Deviation deviation = measure(exact.where(overflows, actual.to(at::kDouble)), exact);
  const bool cancels = deviation.largest * kCancellation < terms;
  const double floor = relative_floor(dtype) * (cancels ? terms : deviation.largest);
  if (deviation.error > allowance + floor) {
    fault << "error " << deviation.error << " exceeds " << allowance << " + floor " << floor
          << " at " << at::IntArrayRef(coordinates(deviation.index, exact.sizes())) << " of "
          << exact.sizes() << ": " << actual.flatten()[deviation.index].item<double>()
          << ", expected " << exact.flatten()[deviation.index].item<double>() << " (largest "
          << deviation.largest << ", terms " << terms << ")";
  }
  return fault.str();
}

/// Collects what describe_fault(name, actual, expected) says about each result.
template <typename Describe>
testing::AssertionResult compare_each(const Results& actual, const Results& expected,
                                      const Describe& describe_fault) {
  std::ostringstream faults;
  for (const auto& [name, tensor] : expected) {
    const auto found = actual.find(name);
    const std::string fault =
        found == actual.end() ? "missing" : describe_fault(name, found->second, tensor);
    if (!fault.empty()) {
      faults << "\n  " << name << ": " << fault;
    }
  }
  return faults.str().empty() ? testing::AssertionSuccess()
                              : testing::AssertionFailure() << faults.str();
}

at::Tensor widened(const at::Tensor& tensor) {
  return tensor.is_floating_point() ? tensor.to(at::kDouble) : tensor;
}

/// In float64 the plain formula is the reference, which hides its own error. This gives
/// `plain` with the errors that the formula makes in float32, scaled down by the ratio of the two
/// eps.
Results with_plain_error(Results plain, const Call& call, const Forward& reference,
                         Derivatives derivatives) {
  const Call narrow = map_tensors(call, [](const at::Tensor& tensor) {
    return tensor.is_floating_point() ? tensor.to(at::kFloat) : tensor;
  });
  const Results rough = evaluate(narrow, reference, derivatives);
  for (const auto& [name, right] : evaluate(map_tensors(narrow, widened), reference, derivatives)) {
    const at::Tensor error = rough.at(name).sub(right).nan_to_num(0, 0, 0);
    plain.at(name) = plain.at(name).add(error, 0x1p-29).to(plain.at(name).scalar_type());
  }
  return plain;
}

}  // namespace

double relative_floor(at::ScalarType dtype) {
  switch (dtype) {
    case at::kBFloat16:
      return 4 * 0x1p-7;
    case at::kHalf:
      return 4 * 0x1p-10;
    case at::kFloat:
      return 64 * 0x1p-23;
    default:
      return 64 * 0x1p-52;
  }
}

testing::AssertionResult obeys_accuracy_rule(const Results& actual, const Results& exact,
                                             const Results& plain, at::ScalarType dtype,
                                             const TermSizes& terms) {
  return compare_each(
      actual, exact, [&](const std::string& name, const at::Tensor& got, const at::Tensor& wanted) {
        const at::Tensor& plain_result = plain.at(name);
        if (got.scalar_type() != plain_result.scalar_type()) {
          return c10::str("dtype ", got.scalar_type(), ", expected ", plain_result.scalar_type());
        }
        const double factor = name == "output" || name == "lse" ? 2 : 3;
        const double plain_error = measure(plain_result, wanted).error;
        // A plain formula that overflows excuses nothing.
        const double allowance = std::isfinite(plain_error) ? factor * plain_error : 0;
        return describe_excess(got, wanted, allowance, dtype,
                               terms.contains(name) ? terms.at(name) : 0);
      });
}

Expected::Expected(const Call& call, Derivatives derivatives, Restate restate)
    : call_(call),
      derivatives_(derivatives),
      restate_(std::move(restate)),
      reference_(
          [restated = restate_](const Call& given) { return run_reference(restated(given)); }),
      exact_(evaluate(map_tensors(call, widened), reference_, derivatives)),
      plain_(evaluate(call, reference_, derivatives)) {}

testing::AssertionResult Expected::is_met_by(const Results& actual) const {
  const at::ScalarType dtype = call_.query.scalar_type();
  if (obeys_accuracy_rule(actual, exact_, plain_, dtype)) {
    return testing::AssertionSuccess();
  }
  const Results plain =
      dtype == at::kDouble ? with_plain_error(plain_, call_, reference_, derivatives_) : plain_;
  return obeys_accuracy_rule(actual, exact_, plain, dtype, term_sizes());
}

const TermSizes& Expected::term_sizes() const {
  if (term_sizes_.empty()) {
    // In one draw, the signs of a result with few elements may cancel by chance.
    for (const uint64_t draw : {1, 2, 3}) {
      const auto run = [&](const Call& call) {
        return run_without_cancellation(restate_(call), draw);
      };
      for (const auto& [name, sums] : evaluate(map_tensors(call_, widened), run, derivatives_)) {
        term_sizes_[name] = std::max(term_sizes_[name], measure(sums, sums).largest);
      }
    }
    // The logarithm turns a denominator's relative error into an absolute one.
    term_sizes_["lse"] = 1;
  }
  return term_sizes_;
}

testing::AssertionResult is_accurate(const Call& call) {
  return Expected(call).is_met_by(evaluate(call));
}

testing::AssertionResult is_accurate(const Case& c) {
  const Call call = make_call(c);
  const Expected expected(call);
  for (const int threads : c.threads) {
    const ThreadCount thread_count(threads);
    const Results results = evaluate(call);
    testing::AssertionResult verdict = expected.is_met_by(results);
    if (verdict) {
      verdict = has_same_bits(results, evaluate(call));
    }
    if (!verdict) {
      return verdict << "\nwith " << threads << " threads, in " << c;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult is_close(const at::Tensor& actual, const at::Tensor& expected,
                                  at::ScalarType dtype) {
  const std::string fault = describe_excess(actual, expected, 0, dtype);
  return fault.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << fault;
}

testing::AssertionResult is_close(const Results& actual, const Results& expected,
                                  at::ScalarType dtype) {
  return compare_each(actual, expected,
                      [&](const std::string&, const at::Tensor& got, const at::Tensor& wanted) {
                        return describe_excess(got, wanted, 0, dtype);
                      });
}

testing::AssertionResult has_same_bits(const Results& first, const Results& second) {
  return compare_each(
      first, second, [](const std::string&, const at::Tensor& one, const at::Tensor& other) {
        if (one.scalar_type() != other.scalar_type() || one.sizes() != other.sizes()) {
          return c10::str(one.scalar_type(), one.sizes(), " and ", other.scalar_type(),
                          other.sizes());
        }
        const bool is_same =
            one.numel() == 0 || std::memcmp(one.cpu().contiguous().data_ptr(),
                                            other.cpu().contiguous().data_ptr(), one.nbytes()) == 0;
        return is_same ? std::string() : c10::str("bits differ, by ", measure(one, other).error);
      });
}

testing::AssertionResult is_finite(const Results& results) {
  return compare_each(results, results,
                      [](const std::string&, const at::Tensor& tensor, const at::Tensor&) {
                        return tensor.isfinite().all().item<bool>() ? "" : "holds NaN or inf";
                      });
}

testing::AssertionResult is_zero(const at::Tensor& tensor) {
  if (tensor.eq(0).all().item<bool>()) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "reaches " << tensor.abs().max().item<double>();
}

}  // namespace attnops::test
