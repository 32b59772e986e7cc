// Chooses the accumulation type and the products for a call.
#include "cpu/kernels/passes.h"
#include "cpu/patches.h"
#include "cpu/paths.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

using core::Problem;

/// What a path multiplies bfloat16 with.
enum class BFloat16Unit : uint8_t { None, Dot, Amx };

#if ATTNOPS_VECTOR_BYTES > 16 || defined(ATTNOPS_NEON)
constexpr bool kHasInt8Engine = true;
#else
constexpr bool kHasInt8Engine = false;
#endif

/// Forward and backward must choose alike. Only then do they round the logits alike, and with huge
/// logits one rounding step is the difference between a weight of 1 and of 0.
template <class T, BFloat16Unit Unit>
Products<T> choose_products(const Problem& problem, [[maybe_unused]] bool for_backward) {
  const int64_t rows = problem.group * problem.queries;
  // A packed product would leave most lanes empty.
  if (problem.keys <= kLanes<T> / 4 && problem.depth >= 8 * kLanes<T>) {
    return streaming_products<T>();
  }
  if constexpr (Unit == BFloat16Unit::Amx && std::is_same_v<T, float>) {
    // Each product costs a look-up in oneDNN's cache and a new shape for the tiles.
    if (problem.dtype() == core::DType::BFloat16 && rows >= 16 && problem.keys >= 64) {
      return amx_products();
    }
  }
  // With few rows, packing the keys costs more than it saves.
  if constexpr (Unit != BFloat16Unit::None && std::is_same_v<T, float>) {
    if (problem.dtype() == core::DType::BFloat16) {
      return rows > 4 ? bfloat16_pair_products() : streaming_pair_products(for_backward);
    }
  }
  // Streaming ends each product with a sum across lanes, which a small depth does not repay.
  return rows > core::clamp(2 * problem.depth / kLanes<T>, 1, 8) ? packed_products<T>()
                                                                 : streaming_products<T>();
}

/// Many rows must repay the quantizing of a key, and many keys that of a row: more so where the
/// exact products are in pairs. AMX is faster in bfloat16 than vectors are in 8 bits.
[[maybe_unused]] bool gains_by_int8(const Problem& problem, BFloat16Unit unit) {
  const bool has_pairs = unit != BFloat16Unit::None;
  const int64_t keys = std::min(problem.keys, problem.window.left + problem.window.right + 1);
  return problem.allows_int8 && problem.score != core::Score::Additive &&
         unit != BFloat16Unit::Amx && problem.group * problem.queries >= (has_pairs ? 256 : 64) &&
         keys >= (has_pairs ? 512 : 128) && problem.depth >= 32 && problem.value_depth > 0 &&
         multiplies_bytes(kVectorBytes);
}

template <class T, BFloat16Unit Unit>
Setup<T> setup_of(const Problem& problem, bool for_backward) {
  Products<T> products = choose_products<T, Unit>(problem, for_backward);
  if constexpr (kHasInt8Engine && std::is_same_v<T, float>) {
    const BFloat16Unit unit = problem.dtype() == core::DType::BFloat16 ? Unit : BFloat16Unit::None;
    if (gains_by_int8(problem, unit)) {
      products = int8_products(unit != BFloat16Unit::None);
    }
  }
  Tiling tiling = choose_tiling(problem, for_backward);
  if (products.panel_rows > 0) {
    tiling.panel_rows = std::min(products.panel_rows, tiling.block_rows);
    tiling.tile_keys = std::min(tiling.tile_keys, kMostTileKeys);
  }
  if (products.is_int8 && tiling.block_rows == kMostBlockRows) {
    // Quantizing a tile costs more than packing it, and its bytes leave room in L2.
    tiling.block_rows = std::min(2 * kMostBlockRows, problem.group * problem.queries);
  }
  return {problem, products, tiling};
}

/// AMX's whole tiles would not fit a patch's small panels.
template <class T, BFloat16Unit Unit>
Setup<T> setup_of(const Problem& problem, const Patches& patches) {
  if constexpr (Unit != BFloat16Unit::None && std::is_same_v<T, float>) {
    if (problem.dtype() == core::DType::BFloat16) {
      return {problem, bfloat16_pair_products(), patches.tiling, &patches};
    }
  }
  return {problem, packed_products<T>(), patches.tiling, &patches};
}

template <BFloat16Unit Unit, class Pass>
void with_setup(const Problem& problem, bool for_backward, const Pass& pass) {
  const auto run = [&](const auto& given) {
    problem.dtype() == core::DType::Float64 ? pass(setup_of<double, Unit>(problem, given))
                                            : pass(setup_of<float, Unit>(problem, given));
  };
  problem.on_grid() ? run(Patches(problem)) : run(for_backward);
}

template <BFloat16Unit Unit>
void run_forward(const Problem& problem, const core::Results& results) {
  with_setup<Unit>(problem, false, [&](const auto& setup) {
    results.is_weights ? weights_forward(setup, results) : attention_forward(setup, results);
  });
}

template <BFloat16Unit Unit>
void run_backward(const Problem& problem, const core::Results& results,
                  const core::Gradients& gradients) {
  with_setup<Unit>(problem, true, [&](const auto& setup) { backward(setup, results, gradients); });
}

template <BFloat16Unit Unit>
PackedMatrix run_packing(const float* weight, int64_t outputs, int64_t inputs,
                         Precision precision) {
  return pack_matrix(weight, outputs, inputs, precision, Unit != BFloat16Unit::None);
}

template <BFloat16Unit Unit>
void run_linear(const LinearProblem& problem) {
  if constexpr (Unit == BFloat16Unit::None) {
    linear(problem, nullptr);
  } else if constexpr (Unit == BFloat16Unit::Dot) {
    linear(problem, multiply_strip_of_pairs);
  } else {
    linear(problem, multiply_strip_with_amx);
  }
}

template <BFloat16Unit Unit>
constexpr Kernels kKernelsWith = {run_forward<Unit>, run_backward<Unit>, merge,
                                  merge_backward,    graph_forward,      graph_backward,
                                  drop_out,          run_packing<Unit>,  run_linear<Unit>,
                                  normalize,         survey_blocks};

}  // namespace

extern const Kernels kKernels = kKernelsWith<BFloat16Unit::None>;
#if ATTNOPS_VECTOR_BYTES == 64 || defined(ATTNOPS_NEON)
extern const Kernels kBFloat16DotKernels = kKernelsWith<BFloat16Unit::Dot>;
#endif
#if ATTNOPS_VECTOR_BYTES == 64
extern const Kernels kAmxKernels = kKernelsWith<BFloat16Unit::Amx>;
#endif

}  // namespace attnops::cpu::ATTNOPS_ISA
