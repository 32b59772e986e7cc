// A loop for each step of a plan. Most are plain loops over core's arithmetic, which the compiler
// turns into vector code, since their operands differ in width.
#include "cpu/kernels/programs/instructions.h"

#include "cpu/kernels/programs/functions.h"
#include "cpu/kernels/vectors/shuffle.h"

#ifdef __clang__
#define ATTNOPS_INDEPENDENT
#else
#define ATTNOPS_INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 4")
#endif

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

using core::Op;
using core::Type;
using Run = Instruction::Run;

/// A result may lie where an operand of its type does, but never overlaps one otherwise.
template <class X, class Compute>
ATTNOPS_INLINE void fill(X* result, int64_t count, const Compute& compute) {
  count &= -kProgramLanes;  // which tells the compiler that no values are left over
  ATTNOPS_INDEPENDENT
  for (int64_t n = 0; n < count; ++n) {
    result[n] = compute(n);
  }
}

template <class X>
void constant(const Instruction& it, int64_t row, int64_t count) {
  fill(it.result->at<X>(row), count,
       [value = core::number_in<X>(it.step.immediate)](int64_t) { return value; });
}

void index(const Instruction& it, int64_t row, int64_t count) {
  const core::Place& corner = it.surroundings->corner;
  const Op op = it.step.op;
  int64_t first = op == Op::Batch ? corner.batch : corner.head;
  if (op >= Op::Query) {
    first = op == Op::Query ? corner.query : corner.key - (op == Op::Key ? 0 : corner.query + row);
  }
  const auto start = static_cast<int32_t>(first);
  const auto most =
      static_cast<int32_t>(op >= Op::Query ? std::min(it.step.immediate - first, count) : 0);
  fill(it.result->at<int32_t>(row), count,
       [=](int64_t n) { return start + std::min(static_cast<int32_t>(n), most); });
}

template <class X>
void spread(const Instruction& it, int64_t row, int64_t count) {
  fill(it.result->at<X>(row), count, [value = *it.a->at<X>(row)](int64_t) { return value; });
}

template <class To, class From>
void convert(const Instruction& it, int64_t row, int64_t count) {
  fill(it.result->at<To>(row), count,
       [a = it.a->at<From>(row)](int64_t n) { return core::converted<To>(a[n]); });
}

template <class X>
void select(const Instruction& it, int64_t row, int64_t count) {
  fill(it.result->at<X>(row), count,
       [a = it.a->at<int32_t>(row), b = it.b->at<X>(row), c = it.c->at<X>(row)](int64_t n) {
         const X if_true = b[n];
         const X if_false = c[n];
         return a[n] != 0 ? if_true : if_false;
       });
}

template <class X>
void sum(const Instruction& it, int64_t row, int64_t count) {
  add_row(it.result->at<X>(row), it.a->at<X>(row), count);
}

template <Op Operation, class X>
void calculate(const Instruction& it, int64_t row, int64_t count) {
  auto* result = it.result->at<decltype(core::apply<Operation>(X{}, X{}))>(row);
  const X* a = it.a->at<X>(row);
  if constexpr (Operation >= Op::Exp && Operation <= Op::Cos) {
    for (int64_t n = 0; n < count; n += kLanes<X>) {
      store(result + n, elementary<Operation>(load(a + n)));
    }
  } else {
    fill(result, count,
         [a, b = it.b->at<X>(row)](int64_t n) { return core::apply<Operation>(a[n], b[n]); });
  }
}

/// The offsets of one vector. Most count up by one or are all the same, and need no gather.
constexpr int kRun = kLanes<int32_t>;
enum class Pattern : uint8_t { Consecutive, Same, Scattered };

template <class Offset>
ATTNOPS_INLINE Pattern pattern_of(const Offset* offsets) {
  if constexpr (sizeof(Offset) == 4) {
    const Vec<int32_t> steps = load(offsets) - offsets[0];
    if (is_all_zero(steps ^ lane_numbers<int32_t>())) {
      return Pattern::Consecutive;
    }
    return is_all_zero(steps) ? Pattern::Same : Pattern::Scattered;
  }
  return Pattern::Scattered;
}

/// A tensor with a row for each query is read in short pieces, which the CPU does not foresee. This
/// is how far on the same keys lie, a few rows later.
ATTNOPS_INLINE uintptr_t elements_ahead(const Register& base) {
  constexpr uintptr_t kRowsAhead = 6;
  return kRowsAhead * (*base.at<int64_t>(1) - *base.at<int64_t>(0));
}

template <class X>
ATTNOPS_INLINE void prefetch(const X* address, uintptr_t elements) {
  __builtin_prefetch(
      std::bit_cast<const void*>(std::bit_cast<uintptr_t>(address) + elements * sizeof(X)));
}

template <class Format, class Offset>
void gather(const Instruction& it, int64_t row, int64_t count) {
  using Stored = typename Format::Stored;
  using Held = typename Format::Held;
  const Stored* table = std::bit_cast<const Stored*>(it.step.immediate) + *it.a->at<int64_t>(row);
  const uintptr_t ahead = elements_ahead(*it.a);
  const Offset* offsets = it.b->at<Offset>(row);
  Held* result = it.result->at<Held>(row);
  for (const Held* end = result + count; result < end; result += kRun, offsets += kRun) {
    const Pattern pattern = pattern_of(offsets);
    const Stored* first = table + offsets[0];
    if (pattern == Pattern::Consecutive) {
      prefetch(first, ahead);
      Stored run[kRun];
      std::memcpy(run, first, sizeof run);
      std::transform(run, run + kRun, result, Format::value);
    } else if (pattern == Pattern::Same) {
      std::fill_n(result, kRun, Format::value(*first));
    } else {
      ATTNOPS_UNROLL
      for (int lane = 0; lane < kRun; ++lane) {
        result[lane] = Format::value(table[offsets[lane]]);
      }
    }
  }
}

template <class Total, class X, class Offset>
void scatter(const Instruction& it, int64_t row, int64_t count) {
  Total* totals = it.step.has_own_sums
                      ? std::bit_cast<Total*>(it.step.immediate)
                      : reinterpret_cast<Total*>(it.surroundings->sums + it.step.immediate);
  totals += *it.a->at<int64_t>(row);
  const uintptr_t ahead = elements_ahead(*it.a);
  const Offset* offsets = it.b->at<Offset>(row);
  const X* values = it.c->at<X>(row);
  for (const X* end = values + count; values < end;) {
    const Pattern pattern = pattern_of(offsets);
    Total* first = totals + offsets[0];
    if (pattern == Pattern::Same) {
      // As long as the element stays the same, its terms are added up in a vector.
      Vec<X> lanes{};
      do {
        for (int lane = 0; lane < kRun; lane += kLanes<X>) {
          lanes += load(values + lane);
        }
        values += kRun;
        offsets += kRun;
      } while (values < end && totals + offsets[0] == first && pattern_of(offsets) == pattern);
      *first += static_cast<Total>(reduce(lanes, Add{}));
      continue;
    }
    if (pattern == Pattern::Consecutive) {
      prefetch(first, ahead);
      X run[kRun];
      std::memcpy(run, values, sizeof run);
      for (int lane = 0; lane < kRun; ++lane) {
        first[lane] += static_cast<Total>(run[lane]);
      }
    } else {
      for (int lane = 0; lane < kRun; ++lane) {
        totals[offsets[lane]] += static_cast<Total>(values[lane]);
      }
    }
    values += kRun;
    offsets += kRun;
  }
}

template <class Visit>
Run with_type(Type type, const Visit& visit) {
  if (type >= Type::Float32) {
    return type == Type::Float32 ? visit(float{}) : visit(double{});
  }
  return type == Type::Int32 ? visit(int32_t{}) : visit(int64_t{});
}

template <class Offset>
Run access_of(const core::Step& step) {
  if (step.op == Op::Load) {
    return core::with_format(step.element, []<class F>(F) -> Run { return gather<F, Offset>; });
  }
  if (step.type == Type::Float64) {
    return scatter<double, double, Offset>;
  }
  return step.element == core::Element::Float64 ? scatter<double, float, Offset>
                                                : scatter<float, float, Offset>;
}

}  // namespace

Run loop_of(const core::Step& step) {
  switch (step.op) {
    case Op::Constant:
      return with_type(step.type, []<class X>(X) -> Run { return constant<X>; });
    case Op::Batch:
    case Op::Head:
    case Op::Query:
    case Op::Key:
    case Op::Distance:
      return index;
    case Op::Spread:
      return with_type(step.type, []<class X>(X) -> Run { return spread<X>; });
    case Op::Select:
      return with_type(step.type, []<class X>(X) -> Run { return select<X>; });
    case Op::Sum:
      return step.type == Type::Float32 ? sum<float> : sum<double>;
    case Op::Load:
    case Op::Accumulate:
      return step.operand_type == Type::Int32 ? access_of<int32_t>(step) : access_of<int64_t>(step);
    default:
      break;
  }
  return with_type(step.operand_type, [&]<class X>(X) {
    if (step.op == Op::Convert) {
      return with_type(step.type, []<class To>(To) -> Run { return convert<To, X>; });
    }
    return core::with_operation<X>(step.op,
                                   []<class Tag>(Tag) -> Run { return calculate<Tag::kOp, X>; });
  });
}

}  // namespace attnops::cpu::ATTNOPS_ISA
