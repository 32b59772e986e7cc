#include <sys/mman.h>

#include "cpu/aten_runtime.h"
#include "cpu/execute.h"
#include "cpu/kernels/layers/strips.h"
#include "cpu/kernels/passes.h"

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

/// A step reads every weight once, so with small pages it would miss the TLB every 64 lines.
std::byte* allocate(int64_t bytes) {
  constexpr int64_t kHugePage = 1 << 21;
  void* memory = nullptr;
  if (posix_memalign(&memory, bytes < kHugePage ? kCacheLine : kHugePage, bytes) != 0) {
    throw std::bad_alloc();
  }
  if (bytes >= kHugePage) {
    madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return static_cast<std::byte*>(memory);
}

/// `weight` has a row for each of the strip's `outputs`.
template <class Element>
void fill_strip(const float* weight, int64_t outputs, int64_t inputs, Element* strip) {
  for (int64_t first = 0; first < inputs; first += kFloatLanes) {
    const int64_t count = std::min(kFloatLanes, inputs - first);
    for (int64_t column = 0; column < kStripWidth; ++column) {
      Element elements[kFloatLanes];
      store_as<float>(elements, column < outputs
                                    ? load_up_to(weight + column * inputs + first, count)
                                    : Vec<float>{});
      for (int64_t n = 0; n < count; ++n) {
        strip[(first + n) * kStripWidth + place_in_row<Element>(column)] = elements[n];
      }
    }
  }
}

}  // namespace

PackedMatrix pack_matrix(const float* weight, int64_t outputs, int64_t inputs) {
  PackedMatrix packed;
  packed.outputs = outputs;
  packed.inputs = inputs;
  if (holds_exactly<BFloat16>(weight, outputs * inputs)) {
    packed.dtype = core::DType::BFloat16;
  } else if (holds_exactly<Float16>(weight, outputs * inputs)) {
    packed.dtype = core::DType::Float16;
  }
  const int64_t strips = core::ceil_div(outputs, kStripWidth);
  packed.bytes = (strips * inputs + kSlabDepth) * kStripWidth << core::size_shift(packed.dtype);
  packed.data.reset(allocate(packed.bytes));
  visit_element<float>(packed.dtype, [&]<class Element>(Element) {
    share_out(strips, available_threads(), [&](Range some) {
      for (int64_t first = some.begin * kStripWidth; first < some.end * kStripWidth;
           first += kStripWidth) {
        fill_strip(weight + first * inputs, outputs - first, inputs,
                   reinterpret_cast<Element*>(packed.data.get()) + first * inputs);
      }
    });
  });
  return packed;
}

}  // namespace attnops::cpu::ATTNOPS_ISA
