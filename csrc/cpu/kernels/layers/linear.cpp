// With few rows, the time goes to reading the weights. So every step of a product fetches a share
// of the next slab, and memory never waits for arithmetic.
#include "cpu/aten_runtime.h"
#include "cpu/execute.h"
#include "cpu/kernels/layers/strips.h"
#include "cpu/kernels/passes.h"
#include "cpu/kernels/vectors/exponential.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

constexpr int kTileRows = most_tile_rows(kTileVectors);
constexpr int64_t kMostBlockRows = 192;

/// Some rows of the input, times one slab.
template <class Element>
struct SlabProduct {
  const float* input;
  int64_t input_stride;
  const Element* slab;
  int64_t depth;
  float* sums;  // kStripWidth for each row
  bool is_first;
  const std::byte* ahead;
  int64_t bytes_per_fetch;
};

/// Takes the next Rows rows, and moves `product` past them.
template <int Rows, int Fetches, class Element>
void multiply_rows(SlabProduct<Element>& product) {
  Vec<float> sums[Rows][kTileVectors] = {};
  const float* input = product.input;
  const int64_t stride = product.input_stride;
  const int64_t bytes_per_fetch = product.bytes_per_fetch;
  const std::byte* ahead = product.ahead;
  const Element* const end = product.slab + product.depth * kStripWidth;
#pragma GCC unroll 2
  for (const Element* row = product.slab; row != end; row += kStripWidth, ++input) {
    ATTNOPS_UNROLL
    for (int n = 0; n < Fetches; ++n, ahead += bytes_per_fetch) {
      __builtin_prefetch(ahead, 0, 2);
    }
    Vec<float> weights[kTileVectors];
    ATTNOPS_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      weights[v] = load_from_row(row, v);
    }
    ATTNOPS_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec<float> factor = splat(input[r * stride]);
      ATTNOPS_UNROLL
      for (int v = 0; v < kTileVectors; ++v) {
        sums[r][v] = multiply_add(factor, weights[v], sums[r][v]);
      }
    }
  }
  float* const totals = product.sums;
  const bool is_first = product.is_first;
  ATTNOPS_UNROLL
  for (int r = 0; r < Rows; ++r) {
    ATTNOPS_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      float* total = totals + r * kStripWidth + v * kFloatLanes;
      store(total, is_first ? sums[r][v] : sums[r][v] + load(total));
    }
  }
  product.input += Rows * stride;
  product.sums += Rows * kStripWidth;
  product.ahead = ahead;
}

/// In tiles of even sizes. Together they fetch `row_bytes` for each row of the slab.
template <int Fetches, class Element>
void multiply_slab(SlabProduct<Element> product, uint32_t rows, uint32_t row_bytes) {
  static constexpr auto kTiles = []<int... Less>(std::integer_sequence<int, Less...>) {
    return std::array{&multiply_rows<Less + 1, Fetches, Element>...};
  }(std::make_integer_sequence<int, kTileRows>());
  uint32_t tiles = (rows + kTileRows - 1) / kTileRows;
  product.bytes_per_fetch = row_bytes / (tiles * Fetches);
  for (; tiles > 0; --tiles) {
    const uint32_t taken = rows / tiles;
    kTiles[taken - 1](product);
    rows -= taken;
  }
}

/// Each sum takes the same steps whatever `rows` is, so a row's bits do not depend on its batch.
template <class Element>
void multiply_strip(const float* input, int64_t rows, int64_t inputs, const Element* strip,
                    float* sums) {
  constexpr int kRowBytes = kStripWidth * sizeof(Element);
  constexpr int kRowLines = (kRowBytes + kCacheLine - 1) / kCacheLine;
  for (int64_t first = 0; first < inputs; first += kSlabDepth) {
    const int64_t depth = std::min(kSlabDepth, inputs - first);
    const Element* slab = strip + first * kStripWidth;
    const auto* next = reinterpret_cast<const std::byte*>(slab + kSlabDepth * kStripWidth);
    if (rows <= 3 * kTileRows) {
      multiply_slab<kRowLines, Element>(
          {input + first, inputs, slab, depth, sums, first == 0, next, 0}, rows, kRowBytes);
      continue;
    }
    // Many tiles repay widening the slab once.
    alignas(kCacheLine) float widened[kSlabDepth * kStripWidth];
    const float* weights = widened;
    if constexpr (std::is_same_v<Element, float>) {
      weights = slab;
    } else {
      for (int64_t row = 0; row < depth * kStripWidth; row += kStripWidth) {
        ATTNOPS_UNROLL
        for (int v = 0; v < kTileVectors; ++v) {
          store(widened + row + v * kFloatLanes, load_from_row(slab + row, v));
        }
      }
    }
    multiply_slab<1, float>({input + first, inputs, weights, depth, sums, first == 0, next, 0},
                            rows, kRowBytes);
  }
}

ATTNOPS_INLINE Vec<float> times_sigmoid(Vec<float> x, Vec<float> argument) {
  return x / (1 + exponential(minimum(splat(87.0F), -argument)));
}

/// x times the normal distribution's integral, by formula 7.1.26 of Abramowitz and Stegun.
ATTNOPS_INLINE Vec<float> gelu(Vec<float> x) {
  constexpr std::array kTerms{0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F,
                              1.061405429F};
  constexpr float kSlope = 0.3275911F / std::numbers::sqrt2_v<float>;
  const Vec<float> t = 1 / multiply_add(maximum(-x, x), splat(kSlope), splat(1.0F));
  const Vec<float> tail = 0.5F * t * polynomial(t, kTerms) * exponential(-0.5F * x * x);
  return x * (x > 0 ? 1 - tail : tail);
}

ATTNOPS_INLINE Vec<float> activate(Vec<float> x, Activation activation) {
  switch (activation) {
    case Activation::Relu:
      return maximum(Vec<float>{}, x);
    case Activation::Gelu:
      return gelu(x);
    case Activation::GeluTanh:
      // (1 + tanh(u)) / 2 = sigmoid(2 u), and 2 sqrt(2 / pi) = 1.5957...
      return times_sigmoid(x, 1.59576912F * multiply_add(0.044715F * x * x, x, x));
    case Activation::Silu:
      return times_sigmoid(x, x);
    case Activation::None:
      break;
  }
  return x;
}

/// At most kMostBlockRows rows of the result, in the strip that starts at `column`.
void compute_strip(const LinearProblem& problem, Range rows, int64_t column) {
  const int64_t inputs = problem.map.weight->inputs;
  const Range own = Range{column, column + kStripWidth}.within(problem.columns);
  // A vector may be read from any of the strip's columns on.
  struct alignas(kCacheLine) Sums {
    float products[kMostBlockRows * kStripWidth + kFloatLanes], bias[kStripWidth];
  };
  const auto apply = [&](const Affine& affine, Sums& sums) {
    visit_element<float>(affine.weight->dtype, [&]<class Element>(Element) {
      multiply_strip(problem.input + rows.begin * inputs, rows.size(), inputs,
                     reinterpret_cast<const Element*>(affine.weight->data.get()) + column * inputs,
                     sums.products);
    });
    std::fill_n(sums.products + rows.size() * kStripWidth, kFloatLanes, 0.0F);
    std::fill_n(sums.bias, kStripWidth, 0.0F);
    if (affine.bias != nullptr) {
      std::copy_n(affine.bias + own.begin - problem.columns.begin, own.size(), sums.bias);
    }
  };
  Sums main;
  Sums multiplier;
  apply(problem.map, main);
  const bool is_gated = problem.multiplier.weight != nullptr;
  if (is_gated) {
    apply(problem.multiplier, multiplier);
  }
  for (int64_t row = 0; row < rows.size(); ++row) {
    float* out = problem.out + (rows.begin + row) * problem.columns.size() +
                 (own.begin - problem.columns.begin);
    for (int64_t at = 0; at < own.size(); at += kFloatLanes) {
      const auto value_of = [&](const Sums& sums) {
        return load(sums.products + row * kStripWidth + (own.begin - column) + at) +
               load(sums.bias + at);
      };
      const Vec<float> value = activate(value_of(main), problem.activation);
      store_up_to(out + at, is_gated ? value * value_of(multiplier) : value, own.size() - at);
    }
  }
}

}  // namespace

void linear(const LinearProblem& problem) {
  constexpr int64_t kInputsInL2 = 1 << 17;
  constexpr int64_t kWorkPerThread = 1 << 18;
  const PackedMatrix& weight = *problem.map.weight;
  const int64_t blocks = core::ceil_div(
      problem.rows, core::clamp(kInputsInL2 / weight.inputs, kMostBlockRows / 3, kMostBlockRows));
  const int64_t first_strip = problem.columns.begin / kStripWidth;
  const int64_t strips = core::ceil_div(problem.columns.end, kStripWidth) - first_strip;
  const int64_t tasks = blocks * strips;
  const int64_t work = (problem.rows + 8) * weight.inputs * problem.columns.size();
  const int64_t threads =
      core::clamp(std::min(work / kWorkPerThread, tasks), 1, available_threads());
  // A run's first slab has not been fetched, so few rows get one run for each thread.
  const int64_t runs = blocks == 1 ? threads : tasks;
  share_out(runs, threads, [&](Range some) {
    for (int64_t task = some.begin * tasks / runs; task < some.end * tasks / runs; ++task) {
      const int64_t block = task / strips;
      compute_strip(problem, {block * problem.rows / blocks, (block + 1) * problem.rows / blocks},
                    (first_strip + task % strips) * kStripWidth);
    }
  });
}

}  // namespace attnops::cpu::ATTNOPS_ISA
