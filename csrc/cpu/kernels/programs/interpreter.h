#pragma once

#include <vector>

#include "cpu/kernels/programs/instructions.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// Runs a plan over consecutive queries of one head, against consecutive keys. Only the steps of
/// the domain Pair run for each row. The others run once, over the rows, the keys or the diagonals.
class Interpreter {
 public:
  Interpreter(const core::Plan& plan, int64_t most_rows, int64_t most_keys);
  Interpreter(const Interpreter&) = delete;  // instructions point into it
  Interpreter& operator=(const Interpreter&) = delete;

  /// `keys` is a multiple of kProgramLanes. `values` holds the scores, or for a derivative the
  /// logits' gradients, and receives the result. Captured tensors get their gradients only if there
  /// is a place for `sums`, even a null one.
  template <class T>
  void run(const core::Place& corner, int64_t rows, int64_t keys, Matrix<T> scores,
           Matrix<T> values, double* const* sums = nullptr) {
    const auto bind = [](Matrix<T> matrix) {
      return Register{reinterpret_cast<std::byte*>(matrix.data),
                      matrix.stride * int64_t{sizeof(T)}};
    };
    scores_ = bind(scores);
    values_ = bind(values);
    run(corner, rows, keys, sums);
  }

 private:
  using Instructions = std::vector<Instruction>;

  void run(const core::Place& corner, int64_t rows, int64_t keys, double* const* sums);
  void run_once(const Instruction& instruction, int64_t keys) const;

  int64_t width_;  // the most values that a register holds
  Scratch<int64_t> memory_;
  std::vector<Register> registers_;
  Register scores_, values_;
  Surroundings surroundings_;
  Instructions for_head_, before_rows_, for_each_row_, after_rows_;
  bool has_head_ = false;
};

}  // namespace attnops::cpu::ATTNOPS_ISA
