#pragma once

#include <algorithm>
#include <memory>
#include <new>

#include "core/range.h"
#include "cpu/kernels/vectors/elements.h"

namespace attnops::cpu::ATTNOPS_ISA {

using core::Range;
using core::Slice;

constexpr int64_t kCacheLine = 64;

/// n, rounded up to whole vectors.
template <class T>
constexpr int64_t padded(int64_t n) {
  return (n + kLanes<T> - 1) & -int64_t{kLanes<T>};
}

/// Rows of scratch memory, each of whole vectors.
template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t stride = 0;

  T* operator[](int64_t row) const { return data + row * stride; }
  Matrix from(int64_t row, int64_t column = 0) const { return {(*this)[row] + column, stride}; }
  /// The inverse of `from`.
  int64_t row_of(Matrix part) const { return stride == 0 ? 0 : (part.data - data) / stride; }
  Slice slice() const { return {reinterpret_cast<std::byte*>(data), kDTypeOf<T>, stride, 1}; }
};

/// Owns an uninitialised Matrix.
template <class T>
class Scratch : public Matrix<T> {
 public:
  Scratch() = default;
  Scratch(int64_t rows, int64_t columns) {
    constexpr int64_t kLine = kCacheLine / sizeof(T);
    // Rows a multiple of 256 bytes apart would crowd a column into a few cache sets.
    this->stride = padded<T>(columns);
    this->stride += this->stride % (4 * kLine) == 0 ? kLine : 0;
    this->data = static_cast<T*>(::operator new(rows* this->stride * sizeof(T), kAlignment));
    owner_.reset(this->data);
  }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};
  struct Release {
    void operator()(T* memory) const { ::operator delete(memory, kAlignment); }
  };
  std::unique_ptr<T, Release> owner_;
};

template <class T>
void clear(Matrix<T> matrix, int64_t rows) {
  std::fill_n(matrix.data, rows * matrix.stride, T{0});
}

/// Calls visit(first row, row count as a constant) for groups of Most, Most / 2, ... 1 rows.
template <int Most, class Visit>
ATTNOPS_INLINE void for_each_row_group(Range rows, const Visit& visit) {
  for (; rows.size() >= Most; rows.begin += Most) {
    visit(rows.begin, std::integral_constant<int, Most>());
  }
  if constexpr (Most > 1) {
    for_each_row_group<Most / 2>(rows, visit);
  }
}

// These run over whole vectors: `width` is rounded up.

template <class T>
ATTNOPS_INLINE void scale_row(T* row, int64_t width, T factor) {
  for (int64_t column = 0; column < width; column += kLanes<T>) {
    store(row + column, load(row + column) * factor);
  }
}

/// target += source * factor
template <class T>
ATTNOPS_INLINE void add_row(T* target, const T* source, int64_t width, T factor = 1) {
  for (int64_t column = 0; column < width; column += kLanes<T>) {
    store(target + column,
          multiply_add(load(source + column), splat(factor), load(target + column)));
  }
}

/// The lanes of the result add up to the dot product.
template <class T>
ATTNOPS_INLINE Vec<T> dot_lanes(const T* a, const T* b, int64_t width) {
  Vec<T> sum{};
  for (int64_t column = 0; column < width; column += kLanes<T>) {
    sum = multiply_add(load(a + column), load(b + column), sum);
  }
  return sum;
}

}  // namespace attnops::cpu::ATTNOPS_ISA
