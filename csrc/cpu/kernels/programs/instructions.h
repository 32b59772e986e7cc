#pragma once

#include "core/plan.h"
#include "cpu/kernels/vectors/matrix.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// Instructions work on a multiple of this many values, which is whole vectors on every path.
constexpr int64_t kProgramLanes = 16;

/// Where a slot's values are, for each row of a panel. A Diagonal's move back by one with each row.
/// A Row's move on by one, and only the first counts.
struct Register {
  std::byte* data = nullptr;
  int64_t row_bytes = 0;

  template <class X>
  X* at(int64_t row) const {
    return reinterpret_cast<X*>(data + row * row_bytes);
  }
};

/// What instructions need beside their registers.
struct Surroundings {
  core::Place corner{};  // of the first row and key
  int64_t rows = 0;
  double* sums = nullptr;  // this queue's copy of core::CapturedGradients::sums
};

struct Instruction {
  using Run = void (*)(const Instruction&, int64_t row, int64_t count);

  Run run;
  const Register *result, *a, *b, *c;
  const Surroundings* surroundings;
  core::Step step;
};

/// The loop that does a step for `count` values of one row.
Instruction::Run loop_of(const core::Step& step);

}  // namespace attnops::cpu::ATTNOPS_ISA
