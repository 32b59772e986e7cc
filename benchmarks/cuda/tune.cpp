// Times each main kernel in several tile shapes, and checks that they agree with the built one.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "candidates.h"
#include "cuda/plan.h"
#include "timed_device.h"

namespace attnops::tuning {
namespace {

using core::DType;
using core::View;

/// One call's tensors, each (heads, tokens, columns).
class Workload {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): every run has the same inputs
  Workload(TimedDevice& device, int64_t head_size, bool is_causal) : device_(device) {
    problem.batches = 1;
    problem.heads = device.is_emulated ? 2 : 8192 / head_size;
    problem.queries = problem.keys = device.is_emulated ? 260 : 4096;
    problem.depth = problem.value_depth = head_size;
    problem.scale = 1 / std::sqrt(head_size);
    problem.window = {.left = problem.keys, .right = is_causal ? 0 : problem.keys};
    for (View* input : {&problem.query, &problem.key, &problem.value, &of_queries.out}) {
      *input = random_rows();
    }
    of_keys.out = of_queries.out;
    for (View* result : {&results.out, &of_queries.query, &of_keys.key, &of_keys.value}) {
      *result = rows(head_size, DType::BFloat16);
    }
    results.softmax = rows(2, DType::Float32);
  }

  /// Reads bfloat16 rows, and leaves NaN in their place.
  std::vector<float> take(const View& view) const {
    std::vector<uint16_t> bits(problem.heads * view.head_stride);
    device_.copy(bits.data(), view.first.data, 2 * std::ssize(bits));
    std::vector<float> values;
    values.reserve(bits.size());
    for (uint16_t& element : bits) {
      values.push_back(std::bit_cast<float>(uint32_t{element} << 16));
      element = UINT16_MAX;
    }
    device_.copy(view.first.data, bits.data(), 2 * std::ssize(bits));
    return values;
  }

  core::Problem problem;
  core::Results results;
  core::Gradients of_queries, of_keys;

 private:
  View rows(int64_t columns, DType dtype) const {
    const int64_t per_head = problem.queries * columns;
    return {
        {device_.allocate(problem.heads * per_head << core::size_shift(dtype)), dtype, columns, 1},
        per_head};
  }

  View random_rows() {
    const View view = rows(problem.depth, DType::BFloat16);
    std::vector<uint16_t> bits(problem.heads * view.head_stride);
    std::uniform_real_distribution<float> uniform(-2, 2);
    std::ranges::generate(bits, [&] { return std::bit_cast<uint32_t>(uniform(engine_)) >> 16; });
    device_.copy(view.first.data, bits.data(), 2 * std::ssize(bits));
    return view;
  }

  TimedDevice& device_;
  std::minstd_rand engine_;
};

/// Within 4 eps of the largest value. NaN is not.
bool agree(const std::vector<float>& actual, const std::vector<float>& expected) {
  const float allowed = std::ranges::max(expected) / 32;
  return std::ranges::equal(actual, expected,
                            [&](float a, float b) { return std::fabs(a - b) <= allowed; });
}

/// Whether every shape that fits the device agrees with the built one.
bool tune(int head_size, bool is_causal) {
  const std::unique_ptr<TimedDevice> device = open_device();
  const Workload work(*device, head_size, is_causal);
  const cuda::KernelSet built = cuda::tensor_core_kernels(head_size);
  bool all_agree = true;
  const auto compare = [&](const char* pass, cuda::TiledKernel cuda::KernelSet::* place,
                           std::vector<Candidate> candidates, const core::Gradients* gradients,
                           std::initializer_list<View> results) {
    candidates.insert(candidates.begin(), {head_size, "built", built.*place});
    std::erase_if(candidates, [&](const Candidate& each) { return each.head_size != head_size; });
    std::vector<std::vector<float>> expected;
    for (const Candidate& candidate : candidates) {
      cuda::KernelSet kernels = built;
      kernels.*place = candidate.kernel;
      fmt::print("{:15} D={:<4}{:7}{:22}", pass, head_size, is_causal ? "causal" : "dense",
                 candidate.shape);
      if (candidate.kernel.shared_bytes > device->limits.shared_bytes) {
        fmt::print("does not fit\n");
        continue;
      }
      const double seconds = device->seconds_of([&] {
        gradients == nullptr
            ? cuda::run_forward(*device, kernels, work.problem, work.results)
            : cuda::run_backward(*device, kernels, work.problem, work.results, *gradients);
      });
      std::vector<std::vector<float>> actual;
      for (const View& result : results) {
        actual.push_back(work.take(result));
      }
      if (expected.empty()) {
        expected = actual;
      }
      const bool agrees = std::ranges::equal(actual, expected, agree);
      all_agree = all_agree && agrees;
      fmt::print("{:9.3f} ms{}\n", 1e3 * seconds, agrees ? "" : "  WRONG");
      std::fflush(stdout);
    }
  };
  compare("forward", &cuda::KernelSet::forward, forward_candidates(), nullptr, {work.results.out});
  cuda::run_forward(*device, built, work.problem, work.results);
  compare("query gradient", &cuda::KernelSet::query_gradient, query_gradient_candidates(),
          &work.of_queries, {work.of_queries.query});
  compare("key gradient", &cuda::KernelSet::key_gradient, key_gradient_candidates(), &work.of_keys,
          {work.of_keys.key, work.of_keys.value});
  return all_agree;
}

}  // namespace
}  // namespace attnops::tuning

int main() try {
  bool all_agree = true;
  for (const bool is_causal : {false, true}) {
    for (const int head_size : {128, 64}) {
      all_agree = attnops::tuning::tune(head_size, is_causal) && all_agree;
    }
  }
  return all_agree ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "attnops_tune: %s\n", error.what());
  return 1;
}
