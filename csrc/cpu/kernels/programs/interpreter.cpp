#include "cpu/kernels/programs/interpreter.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

using core::Domain;
using core::Op;

int64_t bytes_of(core::Type type) {
  return type == core::Type::Int32 || type == core::Type::Float32 ? 4 : 8;
}

/// The row at which a step's values start, and how many it has.
Range extent_of(Domain domain, int64_t rows, int64_t keys) {
  const int64_t row = domain == Domain::Diagonal ? rows - 1 : 0;
  return {row, row + core::round_up(domain == Domain::Row ? rows : keys + row, kProgramLanes)};
}

}  // namespace

Interpreter::Interpreter(const core::Plan& plan, int64_t most_rows, int64_t most_keys)
    : width_(core::round_up(most_keys + most_rows, kProgramLanes)),
      memory_(plan.slots, width_ + most_rows),
      registers_(plan.slots) {
  std::vector<const Register*> places(plan.slots, registers_.data());
  for (int32_t n = 0; n < plan.count; ++n) {
    const core::Step& step = plan.steps[n];
    if (step.op == Op::Score || step.op == Op::Gradient) {
      places[step.slot] = step.op == Op::Score ? &scores_ : &values_;
      continue;
    }
    Register& own = registers_[step.slot] = {reinterpret_cast<std::byte*>(memory_[step.slot]), 0};
    if (step.domain == Domain::Row) {
      own.row_bytes = bytes_of(step.type);
    } else if (step.domain == Domain::Diagonal) {
      own = {own.data + most_rows * bytes_of(step.type), -bytes_of(step.type)};
    }
    places[step.slot] = &own;
    const Instruction instruction{loop_of(step),
                                  plan.has_result && n + 1 == plan.count ? &values_ : &own,
                                  places[step.operands[0]],
                                  places[step.operands[1]],
                                  places[step.operands[2]],
                                  &surroundings_,
                                  step};
    if (step.op == Op::Sum) {
      before_rows_.push_back(instruction);  // to be cleared
    }
    if (step.op == Op::Sum || step.domain == Domain::Pair) {
      for_each_row_.push_back(instruction);
    } else if (step.op == Op::Accumulate) {
      after_rows_.push_back(instruction);
    } else {
      (step.domain == Domain::Head ? for_head_ : before_rows_).push_back(instruction);
    }
  }
}

void Interpreter::run_once(const Instruction& instruction, int64_t keys) const {
  const core::Step& step = instruction.step;
  const Range extent = extent_of(step.domain, surroundings_.rows, keys);
  if (step.op == Op::Sum) {
    std::memset(instruction.result->at<std::byte>(extent.begin), 0,
                extent.size() * bytes_of(step.type));
  } else {
    instruction.run(instruction, extent.begin, extent.size());
  }
}

void Interpreter::run(const core::Place& corner, int64_t rows, int64_t keys, double* const* sums) {
  const core::Place& before = surroundings_.corner;
  const bool keeps_head = has_head_ && before.batch == corner.batch && before.head == corner.head;
  surroundings_ = {corner, rows, sums != nullptr ? *sums : nullptr};
  for (size_t n = 0; !keeps_head && n < for_head_.size(); ++n) {
    for_head_[n].run(for_head_[n], 0, width_);
  }
  has_head_ = true;
  for (const Instruction& instruction : before_rows_) {
    run_once(instruction, keys);
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (const Instruction& instruction : for_each_row_) {
      if (sums != nullptr || instruction.step.op != Op::Accumulate) {
        instruction.run(instruction, row, keys);
      }
    }
  }
  for (size_t n = 0; sums != nullptr && n < after_rows_.size(); ++n) {
    run_once(after_rows_[n], keys);
  }
}

}  // namespace attnops::cpu::ATTNOPS_ISA
