#include <algorithm>

#include "cpu/aten_runtime.h"
#include "cpu/execute.h"
#include "cpu/kernels/passes.h"
#include "cpu/kernels/tiles/dropout_rows.h"
#include "cpu/kernels/vectors/elements.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

/// Each block of this many elements has the bits that attention gives the keys of one query.
constexpr int64_t kDropoutBlock = 1024;

template <class T, class Input, class Out>
void drop_out_block(const DropoutProblem& problem, int64_t block) {
  const int64_t first = block * kDropoutBlock;
  const int64_t count = std::min(kDropoutBlock, problem.count - first);
  alignas(kVectorBytes) int32_t bits[kDropoutBlock];
  fill_dropout_bits(problem.seed, {static_cast<uint64_t>(block), 0, 0},
                    {0, core::ceil_div(count, core::kDropoutRun)}, bits);

  const Input* input = static_cast<const Input*>(problem.input) + first;
  const Out* residual =
      problem.residual != nullptr ? static_cast<const Out*>(problem.residual) + first : nullptr;
  Out* out = static_cast<Out*>(problem.out) + first;
  const auto threshold = static_cast<T>(problem.threshold);
  const Vec<T> gain = splat(static_cast<T>(problem.gain));
  // A product with 0, and no choice of 0, so that a NaN is not hidden by being dropped.
  const auto result = [&](int64_t at, const auto& read) {
    typename VectorType<int32_t, kLanes<T> * sizeof(int32_t)>::Type drawn;
    std::memcpy(&drawn, bits + at, sizeof drawn);
    const Vec<T> kept =
        read(input + at) * (__builtin_convertvector(drawn, Vec<T>) < threshold ? Vec<T>{} : gain);
    return residual != nullptr ? read(residual + at) + kept : kept;
  };
  int64_t at = 0;
  for (; at + kLanes<T> <= count; at += kLanes<T>) {
    store_as<T>(out + at, result(at, [](const auto* source) { return load_as<T>(source); }));
  }
  if (const int64_t rest = count - at; rest > 0) {
    store_first_as<T>(out + at, rest, result(at, [&](const auto* source) {
                        return load_first_as<T>(source, rest);
                      }));
  }
}

}  // namespace

void drop_out(const DropoutProblem& problem) {
  auto* run_block = drop_out_block<double, double, double>;
  if (problem.out_dtype != core::DType::Float64) {
    visit_element<float>(problem.input_dtype, [&]<class Input>(Input) {
      visit_element<float>(problem.out_dtype,
                           [&]<class Out>(Out) { run_block = drop_out_block<float, Input, Out>; });
    });
  }
  constexpr int64_t kBlocksPerThread = 16;
  const int64_t blocks = core::ceil_div(problem.count, kDropoutBlock);
  share_out(blocks, core::clamp(blocks / kBlocksPerThread, 1, available_threads()),
            [&](Range some) {
              for (int64_t block = some.begin; block < some.end; ++block) {
                run_block(problem, block);
              }
            });
}

}  // namespace attnops::cpu::ATTNOPS_ISA
