#include <atomic>
#include <cmath>

#include "cpu/aten_runtime.h"
#include "cpu/execute.h"
#include "cpu/kernels/layers/strips.h"
#include "cpu/kernels/passes.h"
#include "cpu/kernels/vectors/shuffle.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

template <class Element>
bool holds_exactly(const float* values, int64_t count) {
  for (int64_t first = 0; first < count; first += kFloatLanes) {
    const Vec<float> given = load_up_to(values + first, count - first);
    const Vec<float> held = decode(encode(given, Element{}), Element{});
    if (std::bit_cast<std::array<uint32_t, kFloatLanes>>(given) !=
        std::bit_cast<std::array<uint32_t, kFloatLanes>>(held)) {
      return false;
    }
  }
  return true;
}

/// Rounds `count` of one output's weights to integers, and gives their scale, which is not finite
/// if one of them is not.
float quantize(const float* weights, int64_t count, int8_t* integers) {
  Vec<float> largest{};
  Vec<float> zeros{};  // or NaN
  for (int64_t at = 0; at < count; at += kFloatLanes) {
    const Vec<float> given = load_up_to(weights + at, count - at);
    largest = maximum(maximum(-given, given), largest);
    zeros += given * 0;
  }
  const float scale = reduce(largest, Maximum()) / 127 + reduce(zeros, Add());
  if (!std::isnormal(scale)) {
    std::fill_n(integers, kInputsPerScale, 0);
    return scale;
  }
  for (int64_t at = 0; at < kInputsPerScale; at += kFloatLanes) {
    constexpr float kRounder = 0x1.8p23F;  // floats near it are whole numbers
    const Vec<float> given = at < count ? load_up_to(weights + at, count - at) : Vec<float>{};
    const auto bytes = __builtin_convertvector(std::bit_cast<Words>(given / scale + kRounder),
                                               VectorType<uint8_t, kFloatLanes>::Type);
    std::memcpy(integers + at, &bytes, sizeof bytes);
  }
  return scale;
}

/// `weight` has a row for each of the strip's `outputs`. Gives whether every scale is finite.
template <class Layout>
bool fill_strip(const float* weight, int64_t outputs, int64_t inputs, std::byte* strip) {
  using Element = typename Layout::Element;
  constexpr int kPerRow = Layout::kInputsPerRow;
  bool is_valid = true;
  for (int64_t first = 0; first < inputs; first += kInputsPerScale) {
    const int64_t count = std::min(kInputsPerScale, inputs - first);
    std::byte* start = strip + bytes_of_rows<Layout>(first / kPerRow);
    auto* rows = reinterpret_cast<Element*>(start + Layout::kScaleBytes);
    for (int64_t column = 0; column < kStripWidth; ++column) {
      const int64_t real = column < outputs ? count : 0;
      const float* weights = weight + (column < outputs ? column * inputs + first : 0);
      Element elements[kInputsPerScale] = {};
      if constexpr (Layout::kScaleBytes > 0) {
        const float scale = quantize(weights, real, elements);
        reinterpret_cast<float*>(start)[column] = scale;
        is_valid = is_valid && std::isfinite(scale);
      } else {
        for (int64_t at = 0; at < real; at += kFloatLanes) {
          store_as<float>(elements + at, load_up_to(weights + at, real - at));
        }
      }
      for (int64_t n = 0; n < core::round_up(count, kPerRow); ++n) {
        rows[n / kPerRow * kPerRow * kStripWidth + Layout::place(n, column)] = elements[n];
      }
    }
  }
  return is_valid;
}

template <class Layout>
void fill(PackedMatrix& packed, const float* weight) {
  const int64_t strips = core::ceil_div(packed.outputs, kStripWidth);
  const int64_t strip_bytes = bytes_of_rows<Layout>(rows_of<Layout>(packed));
  packed.bytes = strips * strip_bytes + bytes_of_rows<Layout>(kSlabDepth);
  packed.data = allocate_weight_memory(packed.bytes);
  std::atomic<bool> is_valid = true;
  share_out(strips, available_threads(), [&](Range some) {
    for (int64_t strip = some.begin; strip < some.end; ++strip) {
      const int64_t first = strip * kStripWidth;
      if (!fill_strip<Layout>(weight + first * packed.inputs, packed.outputs - first, packed.inputs,
                              packed.data.get() + strip * strip_bytes)) {
        is_valid = false;
      }
    }
  });
  packed.is_valid = is_valid;
}

Storage storage_for(const float* weight, int64_t count, Precision precision, bool takes_pairs) {
  if (precision == Precision::Int8) {
    return takes_pairs ? Storage::Int8Pairs : Storage::Int8;
  }
  if (precision == Precision::BFloat16) {
    return takes_pairs ? Storage::BFloat16Pairs : Storage::BFloat16;
  }
  if (holds_exactly<BFloat16>(weight, count)) {
    return Storage::BFloat16;
  }
  return holds_exactly<Float16>(weight, count) ? Storage::Float16 : Storage::Float32;
}

}  // namespace

PackedMatrix pack_matrix(const float* weight, int64_t outputs, int64_t inputs, Precision precision,
                         bool takes_pairs) {
  PackedMatrix packed;
  packed.outputs = outputs;
  packed.inputs = inputs;
  packed.storage = storage_for(weight, outputs * inputs, precision, takes_pairs);
  if (packed.storage == Storage::BFloat16Pairs) {
    fill<PlainRows<BFloat16, 2>>(packed, weight);
  } else if (packed.storage == Storage::Int8Pairs) {
    fill<IntegerRows<2>>(packed, weight);
  } else {
    visit_single_layout(packed.storage,
                        [&]<class Layout>(Layout) { fill<Layout>(packed, weight); });
  }
  return packed;
}

}  // namespace attnops::cpu::ATTNOPS_ISA
