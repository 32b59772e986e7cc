#include "cpu/aten_runtime.h"
#include "cpu/execute.h"
#include "cpu/kernels/layers/strip_multiplier.h"
#include "cpu/kernels/passes.h"
#include "cpu/kernels/vectors/exponential.h"
#include "cpu/kernels/vectors/transfer.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

constexpr int64_t kElementsPerThread = 1 << 16;

void multiply_strip_of_floats(const StripProduct& product) {
  visit_single_layout(product.matrix.storage, [&]<class Layout>(Layout) {
    StripMultiplier<Layout, typename Layout::Reader, MultiplyAdd>::run(product);
  });
}

/// Copies `depth` inputs from `first` on, of the strip's `outputs`. In a contiguous weight the next
/// strip follows this one, and each part that is read fetches as much of that.
void read_and_fetch(const Slice& weight, int64_t outputs, int64_t first, int64_t depth,
                    Matrix<float> slab) {
  constexpr int64_t kPartDepth = 2 * kFloatLanes;
  constexpr int64_t kPartBytes = kPartDepth * kFloatLanes * sizeof(float);
  auto ahead = reinterpret_cast<uintptr_t>(weight.data) +
               (kStripWidth * (weight.row_stride + first) << core::size_shift(weight.dtype));
  for (int64_t output = 0; output < outputs; output += kFloatLanes) {
    for (int64_t input = 0; input < depth; input += kPartDepth) {
      for (const uintptr_t end = ahead + kPartBytes; ahead < end; ahead += kCacheLine) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the weight's end
        __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      }
      read_transposed<float>(weight.from(output, first + input),
                             std::min(kFloatLanes, outputs - output),
                             std::min(kPartDepth, depth - input), slab.from(input, output));
    }
  }
}

/// Packs each slab as it comes to it, and so gives the bits of a matrix that was packed before.
void multiply_unpacked_strip(const Matrix<float> input, int64_t rows, int64_t inputs,
                             const Slice& weight, int64_t outputs, float* sums) {
  using Multiplier = StripMultiplier<PlainRows<float>, PlainRows<float>::Reader, MultiplyAdd>;
  // With more, the arithmetic outweighs the waits for memory, and fetching only adds to it.
  constexpr int64_t kFewRows = 64;
  Multiplier::Widened slab;
  if (outputs < kStripWidth) {
    slab = {};
  }
  const auto* bytes = reinterpret_cast<const std::byte*>(slab.rows);
  for (int64_t first = 0; first < inputs; first += kSlabDepth) {
    const int64_t depth = std::min(kSlabDepth, inputs - first);
    const Matrix<float> target{slab.rows, kStripWidth};
    if (rows <= kFewRows && weight.column_stride == 1) {
      read_and_fetch(weight, outputs, first, depth, target);
    } else {
      read_rows<float>(transposed(weight).from(first), depth, outputs, target);
    }
    Multiplier::multiply_slab<1>(
        {input.data + first, input.stride, bytes, depth, sums, first == 0, bytes, 0}, rows, 0);
  }
}

/// The input as the products take it: in dense rows of floats, or of pairs of bfloat16.
class Factors {
 public:
  Factors(const LinearProblem& problem, MultiplyStrip multiply_pairs)
      : rows{problem.input.as<float>(), problem.input.row_stride} {
    if (!has_dense_rows(problem.input, problem.inputs)) {
      dense_ = Scratch<float>(problem.rows, problem.inputs);
      rows = dense_;
      for_some_rows(problem, [&](Range some) {
        read_rows<float>(problem.input.from(some.begin), some.size(), problem.inputs,
                         dense_.from(some.begin));
      });
    }
    if (problem.map.packed != nullptr && has_pairs(problem.map.packed->storage)) {
      // AMX reads spare rows, up to a whole tile.
      pairs_ = Scratch<float>(problem.rows + kAmxRows, core::ceil_div(problem.inputs, 2));
      for_some_rows(problem, [&](Range some) { round_to_pairs(some, problem.inputs); });
      rows = pairs_;
      multiply = multiply_pairs;
    }
  }

  Matrix<float> rows;
  MultiplyStrip multiply = multiply_strip_of_floats;

 private:
  template <class Visit>
  static void for_some_rows(const LinearProblem& problem, const Visit& visit) {
    const int64_t threads =
        core::clamp(problem.rows * problem.inputs / kElementsPerThread, 1, available_threads());
    share_out(core::ceil_div(problem.rows, kFloatLanes), threads, [&](Range some) {
      visit(Range{some.begin * kFloatLanes, some.end * kFloatLanes}.within({0, problem.rows}));
    });
  }

  void round_to_pairs(Range some, int64_t inputs) {
    for (int64_t row = some.begin; row < some.end; ++row) {
      for (int64_t at = 0; at < inputs; at += kFloatLanes) {
        store_as<float>(reinterpret_cast<BFloat16*>(pairs_[row]) + at,
                        load_up_to(rows[row] + at, inputs - at));
      }
    }
  }

  Scratch<float> dense_, pairs_;
};

ATTNOPS_INLINE Vec<float> times_sigmoid(Vec<float> x, Vec<float> argument) {
  constexpr float kLargestExponent = 87;
  const Vec<float> product = x / (1 + exponential(minimum(splat(kLargestExponent), -argument)));
  return argument < -kLargestExponent ? x * 0 : product;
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
void compute_strip(const LinearProblem& problem, const Factors& factors, Range rows,
                   int64_t column) {
  const Range own = Range{column, column + kStripWidth}.within(problem.columns);
  // A vector may be read from any of the strip's columns on.
  struct alignas(kCacheLine) Sums {
    float products[kMostBlockRows * kStripWidth + kFloatLanes], bias[kStripWidth];
  };
  const auto apply = [&](const Affine& affine, Sums& sums) {
    const Matrix<float> input = factors.rows.from(rows.begin);
    if (affine.packed != nullptr) {
      factors.multiply({input.data, input.stride, rows.size(), *affine.packed, column / kStripWidth,
                        sums.products});
    } else {
      multiply_unpacked_strip(input, rows.size(), problem.inputs, affine.weight.from(column),
                              own.end - column, sums.products);
    }
    std::fill_n(sums.products + rows.size() * kStripWidth, kFloatLanes, 0.0F);
    std::fill_n(sums.bias, kStripWidth, 0.0F);
    if (affine.bias != nullptr) {
      std::copy_n(affine.bias + own.begin - problem.columns.begin, own.size(), sums.bias);
    }
  };
  Sums main;
  Sums multiplier;
  apply(problem.map, main);
  const bool is_gated = problem.multiplier.is_set();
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
      Vec<float> value = activate(value_of(main), problem.activation);
      value = is_gated ? value * value_of(multiplier) : value;
      value = problem.adds_to_out ? value + load_up_to(out + at, own.size() - at) : value;
      store_up_to(out + at, value, own.size() - at);
    }
  }
}

}  // namespace

void linear(const LinearProblem& problem, MultiplyStrip multiply_pairs) {
  constexpr int64_t kInputsInL2 = 1 << 17;
  constexpr int64_t kWorkPerThread = 1 << 18;
  const Factors factors(problem, multiply_pairs);
  // Packing a slab on the way is worth more rows than the cache would choose.
  const int64_t least_rows = problem.map.packed != nullptr ? kMostBlockRows / 3 : kMostBlockRows;
  const int64_t blocks = core::ceil_div(
      problem.rows, core::clamp(kInputsInL2 / problem.inputs, least_rows, kMostBlockRows));
  const int64_t first_strip = problem.columns.begin / kStripWidth;
  const int64_t strips = core::ceil_div(problem.columns.end, kStripWidth) - first_strip;
  const int64_t tasks = blocks * strips;
  const int64_t work = (problem.rows + 8) * problem.inputs * problem.columns.size();
  const int64_t threads =
      core::clamp(std::min(work / kWorkPerThread, tasks), 1, available_threads());
  // A run's first slab has not been fetched, so few rows get one run for each thread.
  const int64_t runs = blocks == 1 ? threads : tasks;
  share_out(runs, threads, [&](Range some) {
    for (int64_t task = some.begin * tasks / runs; task < some.end * tasks / runs; ++task) {
      const int64_t block = task / strips;
      compute_strip(problem, factors,
                    {block * problem.rows / blocks, (block + 1) * problem.rows / blocks},
                    (first_strip + task % strips) * kStripWidth);
    }
  });
}

}  // namespace attnops::cpu::ATTNOPS_ISA
