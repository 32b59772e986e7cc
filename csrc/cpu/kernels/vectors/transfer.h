#pragma once

#include "cpu/kernels/vectors/matrix.h"

// Copies between tensors, of any floating dtype and strides, and scratch memory.
namespace attnops::cpu::ATTNOPS_ISA {

/// Fills each row's last vector up with zeros.
template <class T>
void read_rows(const Slice& source, int64_t rows, int64_t width, Matrix<T> target);

/// Multiplies row r by factors[r], if there are factors.
template <class T>
void write_rows(Matrix<T> source, int64_t rows, int64_t width, const Slice& target,
                const T* factors = nullptr);

/// The target has dense rows of type T.
template <class T>
void add_rows(Matrix<T> source, int64_t rows, int64_t width, const Slice& target) {
  for (int64_t row = 0; row < rows; ++row) {
    T* sums = target.as<T>() + row * target.row_stride;
    int64_t column = 0;
    for (; column + kLanes<T> <= width; column += kLanes<T>) {
      store(sums + column, load(sums + column) + load(source[row] + column));
    }
    for (; column < width; ++column) {
      sums[column] += source[row][column];
    }
  }
}

void write_zeros(const Slice& target, int64_t rows, int64_t width);

/// target[column][row] = source[row][column]. Fills each target row's last vector up with zeros.
template <class T>
void read_transposed(const Slice& source, int64_t rows, int64_t width, Matrix<T> target);

inline Slice transposed(const Slice& slice) {
  return {slice.data, slice.dtype, slice.column_stride, slice.row_stride};
}

inline bool has_dense_rows(const Slice& slice, int64_t width) {
  return slice.column_stride == 1 || width == 1;
}

/// Whether only its columns are dense.
inline bool is_transposed(const Slice& slice, int64_t width) {
  return slice.row_stride == 1 && !has_dense_rows(slice, width);
}

/// Whether whole-vector loads cover each row exactly.
template <class T>
bool vector_readable(const Slice& source, int64_t width) {
  return source.column_stride == 1 && width % kLanes<T> == 0;
}

/// Up to `capacity` rows that whole-vector loads can read: in place, or else from a copy.
template <class T>
class ReadableRows {
 public:
  ReadableRows(int64_t capacity, int64_t width) : capacity_(capacity), width_(width) {}

  Slice operator()(const Slice& source, int64_t rows) {
    return vector_readable<T>(source, width_) ? source : copy(source, rows).slice();
  }

  Matrix<T> copy(const Slice& source, int64_t rows) {
    if (copy_.data == nullptr) {
      copy_ = Scratch<T>(capacity_, width_);
    }
    read_rows<T>(source, rows, width_, copy_);
    return copy_;
  }

 private:
  int64_t capacity_, width_;
  Scratch<T> copy_;
};

}  // namespace attnops::cpu::ATTNOPS_ISA
