#include "cpu/kernels/vectors/transfer.h"

#include "cpu/kernels/vectors/shuffle.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

/// How many leading columns whole-vector accesses can cover.
template <class T>
int64_t vector_columns(const Slice& slice, int64_t width) {
  return slice.column_stride == 1 ? core::round_down(width, kLanes<T>) : 0;
}

}  // namespace

template <class T>
void read_rows(const Slice& source, int64_t rows, int64_t width, Matrix<T> target) {
  if (width == 0) {
    return;
  }
  visit_element<T>(source.dtype, [=]<class Element>(Element) {
    const int64_t direct = vector_columns<T>(source, width);
    for (int64_t row = 0; row < rows; ++row) {
      const Element* from = source.as<Element>() + row * source.row_stride;
      T* to = target[row];
      int64_t column = 0;
      for (; column < direct; column += kLanes<T>) {
        store(to + column, load_as<T>(from + column));
      }
      for (; column < width; column += kLanes<T>) {
        Element gathered[kLanes<T>] = {};
        for (int64_t lane = 0; lane < std::min<int64_t>(kLanes<T>, width - column); ++lane) {
          gathered[lane] = from[(column + lane) * source.column_stride];
        }
        store(to + column, load_as<T>(gathered));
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
    const int64_t direct = vector_columns<T>(target, width);
    for (int64_t row = 0; row < rows; ++row) {
      const T* from = source[row];
      Element* to = target.as<Element>() + row * target.row_stride;
      const T factor = factors == nullptr ? 1 : factors[row];
      int64_t column = 0;
      for (; column < direct; column += kLanes<T>) {
        store_as<T>(to + column, load(from + column) * factor);
      }
      for (; column < width; column += kLanes<T>) {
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
  visit_element<T>(source.dtype, [=]<class Element>(Element) {
    const auto strip = [&](int64_t first, auto count) {
      const Element* from = source.as<Element>() + first * source.row_stride;
      for (int64_t column = 0; column < width; column += kLanes<T>) {
        Vec<T> square[kLanes<T>];
        ATTNOPS_UNROLL
        for (int lane = 0; lane < kLanes<T>; ++lane) {
          square[lane] =
              lane < count ? load_as<T>(from + lane * source.row_stride + column) : Vec<T>{};
        }
        transpose<T>(square);
        ATTNOPS_UNROLL
        for (int lane = 0; lane < kLanes<T>; ++lane) {
          store(target[column + lane] + first, square[lane]);
        }
      }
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
