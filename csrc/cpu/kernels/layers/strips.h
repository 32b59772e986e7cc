#pragma once

#include "cpu/kernels/engines/micro_kernel.h"
#include "cpu/linear_problem.h"

// A PackedMatrix is a run of strips, each for kStripWidth outputs. A strip has a row for each
// input, or for each pair of them. A layout says how its rows are stored:
//
//   kInputsPerRow, kRowBytes
//   kGroupRows, kScaleBytes   each group of that many rows starts with that many bytes of scales
//   place(input, column)      where a weight lies in its row, in elements
//   Reader(group).load(row, v)  vector v of a row, as floats or as pairs of bfloat16
namespace attnops::cpu::ATTNOPS_ISA {

constexpr int64_t kFloatLanes = kLanes<float>;
constexpr int64_t kStripWidth = kTileVectors * kFloatLanes;
/// This many rows of a strip, a slab, stay in L1. The matrix ends with a spare slab to fetch.
constexpr int64_t kSlabDepth = 128;

/// A StripProduct has at most this many rows.
constexpr int64_t kMostBlockRows = 192;
constexpr int64_t kAmxRows = 16;

struct StripProduct {
  const float* input;  // as floats or as pairs, like the matrix
  int64_t input_stride;
  int64_t rows;
  const PackedMatrix& matrix;
  int64_t strip;
  float* sums;  // kStripWidth for each row
};

/// Rows of floating-point numbers.
template <class Stored, int InputsPerRow = 1>
struct PlainRows {
  using Element = Stored;
  static constexpr int kInputsPerRow = InputsPerRow;
  static constexpr int64_t kRowBytes = InputsPerRow * kStripWidth * sizeof(Element);
  static constexpr int64_t kGroupRows = kSlabDepth;
  static constexpr int64_t kScaleBytes = 0;
  /// Two vectors of single bfloat16 alternate, so one operation widens each.
  static constexpr bool kAlternates = std::is_same_v<Element, BFloat16> && InputsPerRow == 1;

  static constexpr int64_t place(int64_t input, int64_t column) {
    const int64_t in_pair = column % (2 * kFloatLanes);
    return kAlternates ? column - in_pair + in_pair % kFloatLanes * 2 + in_pair / kFloatLanes
                       : InputsPerRow * column + input % InputsPerRow;
  }

  struct Reader {
    ATTNOPS_INLINE explicit Reader(const std::byte* /*group*/) {}

    ATTNOPS_INLINE Vec<float> load(const std::byte* row, int vector) const {
      if constexpr (kAlternates) {
        Words pairs;
        std::memcpy(&pairs, row + vector / 2 * sizeof pairs, sizeof pairs);
        return std::bit_cast<Vec<float>>(vector % 2 == 0 ? pairs << 16 : pairs & 0xFFFF0000U);
      } else {
        using Lane = std::conditional_t<InputsPerRow == 2, float, Element>;
        return load_as<float>(reinterpret_cast<const Lane*>(row) + vector * kFloatLanes);
      }
    }
  };
};

ATTNOPS_INLINE Vec<float> load_integers(const std::byte* source) {
  using Integers = Vec<int32_t>;
#if defined(ATTNOPS_X86) && ATTNOPS_VECTOR_BYTES == 64
  const auto wide = std::bit_cast<Integers>(
      _mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source))));
#elif defined(ATTNOPS_X86)
  const auto wide = std::bit_cast<Integers>(_mm256_cvtepi8_epi32(_mm_loadu_si64(source)));
#else
  // Every lane takes the word of four bytes that holds its own, and shifts that to the top.
  const auto wide = [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
    uint32_t words[kFloatLanes / 4];
    std::memcpy(words, source, sizeof words);
    return std::bit_cast<Integers>(Words{words[Lane / 4]...} *
                                   Words{(1U << (24 - Lane % 4 * 8))...}) >>
           24;
  }(std::make_integer_sequence<int, kFloatLanes>());
#endif
  return __builtin_convertvector(wide, Vec<float>);
}

/// Rows of 8-bit integers, with a float32 scale for each column of a group.
template <int InputsPerRow>
struct IntegerRows {
  using Element = int8_t;
  static constexpr int kInputsPerRow = InputsPerRow;
  static constexpr int64_t kRowBytes = InputsPerRow * kStripWidth;
  static constexpr int64_t kGroupRows = kInputsPerScale / InputsPerRow;
  static constexpr int64_t kScaleBytes = kStripWidth * sizeof(float);

  static constexpr int64_t place(int64_t input, int64_t column) {
    return InputsPerRow * column + input % InputsPerRow;
  }

  /// Of single rows. Pairs have theirs where the instructions for them are compiled.
  struct Reader {
    const float* scales;

    ATTNOPS_INLINE explicit Reader(const std::byte* group)
        : scales(reinterpret_cast<const float*>(group)) {}

    ATTNOPS_INLINE Vec<float> load(const std::byte* row, int vector) const {
      return load_integers(row + vector * kFloatLanes) *
             ATTNOPS_ISA::load(scales + vector * kFloatLanes);
    }
  };
};

/// Of the first `rows` rows of a strip.
template <class Layout>
constexpr int64_t bytes_of_rows(int64_t rows) {
  return core::ceil_div(rows, Layout::kGroupRows) * Layout::kScaleBytes + rows * Layout::kRowBytes;
}

template <class Layout>
constexpr int64_t rows_of(const PackedMatrix& matrix) {
  return core::ceil_div(matrix.inputs, Layout::kInputsPerRow);
}

constexpr bool has_pairs(Storage storage) {
  return storage == Storage::BFloat16Pairs || storage == Storage::Int8Pairs;
}

/// Calls visit(the layout) for a storage that has no pairs.
template <class Visit>
void visit_single_layout(Storage storage, const Visit& visit) {
  if (storage == Storage::Float32) {
    visit(PlainRows<float>());
  } else if (storage == Storage::BFloat16) {
    visit(PlainRows<BFloat16>());
  } else if (storage == Storage::Float16) {
    visit(PlainRows<Float16>());
  } else {
    visit(IntegerRows<1>());
  }
}

/// The first `count` lanes, and zeros.
ATTNOPS_INLINE Vec<float> load_up_to(const float* source, int64_t count) {
  if (count >= kFloatLanes) {
    return load(source);
  }
  Vec<float> value{};
  std::memcpy(&value, source, count * sizeof(float));
  return value;
}

ATTNOPS_INLINE void store_up_to(float* target, Vec<float> value, int64_t count) {
  if (count >= kFloatLanes) {
    store(target, value);
  } else {
    std::memcpy(target, &value, count * sizeof(float));
  }
}

}  // namespace attnops::cpu::ATTNOPS_ISA
