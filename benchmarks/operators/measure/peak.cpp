#include "operators/measure/peak.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "common/timing.h"
#include "cpu/aten_runtime.h"

namespace attnops::bench {
namespace {

constexpr int kSteps = 1 << 20;

// Independent sums hide the latency of a multiply-add. They must all stay in registers.
constexpr int kSumsFor16Registers = 12;
constexpr int kSumsFor32Registers = 24;
#ifdef __aarch64__
constexpr int kPortableSums = kSumsFor32Registers;
#else
constexpr int kPortableSums = kSumsFor16Registers;
#endif

/// Runs on one thread, and returns the floating-point operations done.
using Loop = double (*)();

/// Inlined, so that it takes its caller's instruction set. The volatile values keep the compiler
/// from folding, merging or dropping the sums.
template <typename Scalar, int kVectorBytes, int kSums>
[[gnu::always_inline]] inline double multiply_adds() {
  using Vector [[gnu::vector_size(kVectorBytes)]] = Scalar;
  constexpr int kLanes = kVectorBytes / sizeof(Scalar);
  volatile Scalar one = 1;
  // Each sum grows by a factor of e in all, so it never overflows or becomes subnormal.
  const Vector growth = Vector{} + one / kSteps;
  Vector sums[kSums];
  for (Vector& sum : sums) {
    sum = Vector{} + one;
  }
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 32
    for (Vector& sum : sums) {
      sum += sum * growth;
    }
  }
  for (const Vector& sum : sums) {
    [[maybe_unused]] volatile Vector result = sum;
  }
  return 2.0 * kLanes * kSums * kSteps;
}

template <typename Scalar>
double portable_loop() {
  return multiply_adds<Scalar, 16, kPortableSums>();
}

#ifdef __x86_64__
template <typename Scalar>
[[gnu::target("avx2,fma")]] double avx2_loop() {
  return multiply_adds<Scalar, 32, kSumsFor16Registers>();
}

template <typename Scalar>
[[gnu::target("avx512f,fma")]] double avx512_loop() {
  return multiply_adds<Scalar, 64, kSumsFor32Registers>();
}

[[gnu::target("avx512f,avx512bf16")]] double bfloat16_dot_loop() {
  constexpr int kProducts = 32;
  volatile float half = 0.5;
  const __m512bh factor = _mm512_cvtne2ps_pbh(_mm512_set1_ps(half), _mm512_set1_ps(half));
  __m512 sums[kSumsFor32Registers];
  for (__m512& sum : sums) {
    sum = _mm512_set1_ps(half);
  }
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 32
    for (__m512& sum : sums) {
      sum = _mm512_dpbf16_ps(sum, factor, factor);
    }
  }
  for (const __m512& sum : sums) {
    [[maybe_unused]] volatile __m512 result = sum;
  }
  return 2.0 * kProducts * kSumsFor32Registers * kSteps;
}
#endif

/// The best of many short runs: whatever disturbs one can only slow it.
double best_rate(Loop loop, int threads) {
  constexpr int kRuns = 40;
  double best = 0;
  for (int run = 0; run < kRuns; ++run) {
    double flops = 0;
    const double seconds = seconds_of([&] {
      std::atomic<double> total = 0;
      attnops::cpu::run_on_threads(threads, [&] { total += loop(); });
      flops = total;
    });
    best = std::max(best, flops / seconds);
  }
  return best;
}

FmaPeak peak_of(Loop float32_loop, Loop float64_loop, int threads) {
  const double on_one_thread = best_rate(float32_loop, 1);
  // New threads may share a core for a second or so, until the system spreads them.
  constexpr int kMostTries = 10;
  double float32 = 0;
  for (int tries = 0; tries < kMostTries && float32 < 1.5 * on_one_thread; ++tries) {
    float32 = threads == 1 ? on_one_thread : best_rate(float32_loop, threads);
  }
  return {.float32 = float32,
          .float64 = best_rate(float64_loop, threads),
          .bfloat16 = float32,
          .float32_on_one_thread = on_one_thread};
}

}  // namespace

double FmaPeak::for_dtype(Dtype dtype) const {
  if (dtype == Dtype::Float64) {
    return float64;
  }
  return dtype == Dtype::BFloat16 ? bfloat16 : float32;
}

FmaPeak measure_fma_peak(const std::string& cpu_path, int threads) {
  // On Arm, bfloat16 is held to the peak of float32.
  if (cpu_path == "portable" || cpu_path.starts_with("neon")) {
    return peak_of(portable_loop<float>, portable_loop<double>, threads);
  }
#ifdef __x86_64__
  if (cpu_path == "avx2") {
    return peak_of(avx2_loop<float>, avx2_loop<double>, threads);
  }
  if (cpu_path == "avx512") {
    return peak_of(avx512_loop<float>, avx512_loop<double>, threads);
  }
  // AMX too is held to the peak of the vector units, which it can pass.
  if (cpu_path == "avx512_bf16" || cpu_path == "amx") {
    FmaPeak peak = peak_of(avx512_loop<float>, avx512_loop<double>, threads);
    peak.bfloat16 = best_rate(bfloat16_dot_loop, threads);
    return peak;
  }
#endif
  throw std::invalid_argument("no FMA loop for the CPU path '" + cpu_path + "'");
}

}  // namespace attnops::bench
