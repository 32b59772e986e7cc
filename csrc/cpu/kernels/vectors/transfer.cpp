#include "cpu/kernels/vectors/transfer.h"

#include "cpu/kernels/vectors/shuffle.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

/// target[column][row] = source[row][column] for one strip of `count` rows, which is at most a
/// vector's lanes. Writes a whole vector to each of the `width` rows of the target.
template <class T, class Element, class Count>
ATTNOPS_INLINE void transpose_strip(const Element* source, int64_t stride, Count count,
                                    int64_t width, Matrix<T> target) {
  const auto square = [&](int64_t column, auto columns) __attribute__((always_inline)) {
    Vec<T> rows[kLanes<T>];
    ATTNOPS_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const Element* from = source + lane * stride + column;
      rows[lane] = lane >= count          ? Vec<T>{}
                   : columns == kLanes<T> ? load_as<T>(from)
                                          : load_first_as<T>(from, columns);
    }
    transpose<T>(rows);
    ATTNOPS_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      if (lane < columns) {
        store(target[column + lane], rows[lane]);
      }
    }
  };
  int64_t column = 0;
  for (; column + kLanes<T> <= width; column += kLanes<T>) {
    square(column, std::integral_constant<int, kLanes<T>>());
  }
  if (column < width) {
    square(column, (width - column) % kLanes<T>);
  }
}

template <class T, class Element>
void gather_rows(const Slice& source, int64_t rows, int64_t width, Matrix<T> target) {
  for (int64_t row = 0; row < rows; ++row) {
    const Element* from = source.as<Element>() + row * source.row_stride;
    for (int64_t column = 0; column < width; column += kLanes<T>) {
      Element gathered[kLanes<T>] = {};
      for (int64_t lane = 0; lane < std::min<int64_t>(kLanes<T>, width - column); ++lane) {
        gathered[lane] = from[(column + lane) * source.column_stride];
      }
      store(target[row] + column, load_as<T>(gathered));
    }
  }
}

}  // namespace

template <class T>
void read_rows(const Slice& source, int64_t rows, int64_t width, Matrix<T> target) {
  if (width == 0) {
    return;
  }
  if (rows > 2 && is_transposed(source, width)) {
    read_transposed(transposed(source), width, rows, target);
    return;
  }
  visit_element<T>(source.dtype, [=]<class Element>(Element) {
    if (!has_dense_rows(source, width)) {
      gather_rows<T, Element>(source, rows, width, target);
      return;
    }
    const int64_t whole = core::round_down(width, kLanes<T>);
    for (int64_t row = 0; row < rows; ++row) {
      const Element* from = source.as<Element>() + row * source.row_stride;
      T* to = target[row];
      for (int64_t column = 0; column < whole; column += kLanes<T>) {
        store(to + column, load_as<T>(from + column));
      }
      if (whole < width) {
        store(to + whole, load_first_as<T>(from + whole, width - whole));
      }
    }
  });
}

template <class T>
void write_rows(Matrix<T> source, int64_t rows, int64_t width, const Slice& target,
                const T* factors) {
  if (width == 0) {
    return;
  }
  visit_element<T>(target.dtype, [=]<class Element>(Element) {
    const bool is_dense = has_dense_rows(target, width);
    const int64_t whole = is_dense ? core::round_down(width, kLanes<T>) : 0;
    for (int64_t row = 0; row < rows; ++row) {
      const T* from = source[row];
      Element* to = target.as<Element>() + row * target.row_stride;
      const T factor = factors == nullptr ? 1 : factors[row];
      for (int64_t column = 0; column < whole; column += kLanes<T>) {
        store_as<T>(to + column, load(from + column) * factor);
      }
      if (is_dense && whole < width) {
        store_first_as<T>(to + whole, width - whole, load(from + whole) * factor);
      }
      for (int64_t column = 0; !is_dense && column < width; column += kLanes<T>) {
        Element converted[kLanes<T>];
        store_as<T>(converted, load(from + column) * factor);
        for (int64_t lane = 0; lane < std::min<int64_t>(kLanes<T>, width - column); ++lane) {
          to[(column + lane) * target.column_stride] = converted[lane];
        }
      }
    }
  });
}

void write_zeros(const Slice& target, int64_t rows, int64_t width) {
  const int64_t run = target.column_stride == 1 ? width : 1;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; column += run) {
      std::memset(target.from(row, column).data, 0, run << core::size_shift(target.dtype));
    }
  }
}

template <class T>
void read_transposed(const Slice& source, int64_t rows, int64_t width, Matrix<T> target) {
  if (width == 0) {
    return;
  }
  if (!has_dense_rows(source, width)) {
    read_rows(transposed(source), width, rows, target);
    return;
  }
  visit_element<T>(source.dtype, [=]<class Element>(Element) {
    const auto strip = [&](int64_t first, auto count) {
      transpose_strip(source.as<Element>() + first * source.row_stride, source.row_stride, count,
                      width, target.from(0, first));
    };
    int64_t first = 0;
    for (; first + kLanes<T> <= rows; first += kLanes<T>) {
      strip(first, std::integral_constant<int, kLanes<T>>());
    }
    if (first < rows) {
      strip(first, rows - first);
    }
  });
}

template void read_rows(const Slice&, int64_t, int64_t, Matrix<float>);
template void read_rows(const Slice&, int64_t, int64_t, Matrix<double>);
template void write_rows(Matrix<float>, int64_t, int64_t, const Slice&, const float*);
template void write_rows(Matrix<double>, int64_t, int64_t, const Slice&, const double*);
template void read_transposed(const Slice&, int64_t, int64_t, Matrix<float>);
template void read_transposed(const Slice&, int64_t, int64_t, Matrix<double>);

}  // namespace attnops::cpu::ATTNOPS_ISA
