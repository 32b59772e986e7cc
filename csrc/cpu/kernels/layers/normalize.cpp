#include <cmath>

#include "cpu/aten_runtime.h"
#include "cpu/execute.h"
#include "cpu/kernels/layers/strips.h"
#include "cpu/kernels/passes.h"
#include "cpu/kernels/vectors/shuffle.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

void normalize_row(const NormProblem& problem, const float* input, float* out) {
  const int64_t width = problem.width;
  const auto mean_of = [&](const auto& term) {
    Vec<float> sum{};
    for (int64_t at = 0; at < width; at += kFloatLanes) {
      const Vec<float> terms = term(load_up_to(input + at, width - at));
      sum += lane_numbers<float>() < static_cast<float>(width - at) ? terms : Vec<float>{};
    }
    return reduce(sum, Add()) / static_cast<float>(width);
  };
  const float centre = problem.is_centred ? mean_of([](Vec<float> x) { return x; }) : 0;
  const float variance = mean_of([&](Vec<float> x) { return (x - centre) * (x - centre); });
  const float scale = 1 / std::sqrt(variance + problem.eps);
  for (int64_t at = 0; at < width; at += kFloatLanes) {
    const auto read = [&](const float* row) { return load_up_to(row + at, width - at); };
    const Vec<float> scaled = (read(input) - centre) * scale * read(problem.weight);
    store_up_to(out + at, problem.bias != nullptr ? scaled + read(problem.bias) : scaled,
                width - at);
  }
}

}  // namespace

void normalize(const NormProblem& problem) {
  constexpr int64_t kElementsPerThread = 1 << 14;
  const int64_t threads =
      core::clamp(problem.rows * problem.width / kElementsPerThread, 1, available_threads());
  share_out(problem.rows, threads, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      normalize_row(problem, problem.input + row * problem.width,
                    problem.out + row * problem.width);
    }
  });
}

}  // namespace attnops::cpu::ATTNOPS_ISA
