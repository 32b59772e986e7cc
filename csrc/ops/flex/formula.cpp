#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>

#include "ops/common/formulas.h"
#include "ops/flex/functions.h"

namespace attnops::ops::flex {
namespace {

using at::Tensor;
using program::Name;

/// A source on dense tensors that broadcast to (B, H, L, S). Like the kernels, it must get through
/// hidden pairs, where an index may be out of range, a divisor 0 and a slope infinite.
class DenseFunction {
 public:
  DenseFunction(const Call& call, const Shapes& shapes)
      : integers_(call.query.options().dtype(at::kLong)) {
    const std::array sizes = {shapes.batch[0], shapes.heads, shapes.queries, shapes.keys};
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      std::array<int64_t, 4> shape = {1, 1, 1, 1};
      shape.at(axis) = -1;
      indices.push_back(at::arange(at::Scalar(sizes.at(axis)), integers_).view(shape));
    }
  }

  /// `visible` may be undefined.
  Tensor run(const program::Source& source, const Tensors& tensors, const Tensor& score,
             const Tensor& visible) const {
    const auto learns_where_visible = [&](const Tensor& x) {
      return visible.defined() && x.is_floating_point() ? at::where(visible, x, x.detach()) : x;
    };
    Tensors values;
    for (const program::Instruction& instruction : source) {
      const Name name = instruction.name;
      Tensors operands;
      for (const size_t number : instruction.operands) {
        const bool is_condition = name == Name::Where && operands.empty();
        operands.push_back(cast(source[number], values[number],
                                is_condition ? core::Element::Bool : instruction.common));
      }
      if (instruction.is_number()) {
        values.emplace_back();
      } else if (name == Name::Score) {
        values.push_back(learns_where_visible(score));
      } else if (name <= Name::Key) {
        values.push_back(indices.at(static_cast<size_t>(name) - static_cast<size_t>(Name::Batch)));
      } else if (name == Name::Load) {
        values.push_back(learns_where_visible(
            look_up(tensors.at(instruction.integer).to(dtype_of(instruction.type)), operands)));
      } else {
        values.push_back(calculate(name, operands).to(dtype_of(instruction.type)));
      }
    }
    return values.back();
  }

  /// True for the pairs whose blocks a list has.
  Tensor listed(const Call& call, const Tensor& counts, const Tensor& columns) const {
    const at::Scalar unlisted((call.mask_keys + (call.block_size[1] - 1)) / call.block_size[1]);
    const Tensor counts_in =
        at::arange(at::Scalar(columns.sym_size(-1)), integers_) < counts.unsqueeze(-1);
    c10::SymDimVector sizes(columns.sym_sizes());
    sizes.back() = unlisted.toSymInt() + 1;
    const Tensor blocks = columns.new_zeros_symint(sizes).scatter(
        -1, at::where(counts_in, columns.to(at::kLong), unlisted), 1);
    return blocks.index_select(-2, indices[2].flatten().div(call.block_size[0], "floor"))
               .index_select(-1, indices[3].flatten().div(call.block_size[1], "floor")) != 0;
  }

  Tensors indices;  // of the sample, the head, the query and the key

 private:
  Tensor cast(const program::Instruction& from, const Tensor& value, core::Element to) const {
    if (!from.is_number()) {
      return value.to(dtype_of(to));
    }
    return (from.name == Name::Float ? at::scalar_tensor(from.real, integers_.dtype(at::kDouble))
                                     : at::scalar_tensor(from.integer, integers_))
        .to(dtype_of(to));
  }

  static Tensor look_up(const Tensor& table, const Tensors& given) {
    if (is_known_equal(table.sym_numel(), 0)) {
      return table.sum().to(table.dtype());
    }
    c10::List<std::optional<Tensor>> safe;
    for (const Tensor& index : given) {
      const c10::SymInt size = table.sym_size(static_cast<int64_t>(safe.size()));
      safe.push_back(
          at::where(index < 0, index + at::Scalar(size), index).clamp(0, at::Scalar(size - 1)));
    }
    return given.empty() ? table : table.index(safe);
  }

  static Tensor calculate(Name name, const Tensors& operands) {
    const Tensor& a = operands[0];
    const Tensor& b = operands.back();
    const auto divisor = [&] { return b.is_floating_point() ? b : b.masked_fill(b == 0, 1); };
    // clang-format off
    switch (name) {
      case Name::Where: return at::where(a, operands[1], b);
      case Name::Add: return a + b;
      case Name::Sub: return a - b;
      case Name::Mul: return a * b;
      case Name::Div: return a / b;
      case Name::FloorDivide: return a.detach().div(divisor().detach(), "floor");
      case Name::Remainder: return a.remainder(divisor());
      case Name::Pow: return a.pow(b);
      case Name::Minimum: return a.minimum(b);
      case Name::Maximum: return a.maximum(b);
      case Name::ClampMin: return at::where(a <= b, b, a);
      case Name::ClampMax: return at::where(a >= b, b, a);
      case Name::Neg: return -a;
      case Name::Abs: return a.abs();
      case Name::Relu: return a.relu();
      case Name::Floor: return a.floor();
      case Name::Eq: return a == b;
      case Name::Ne: return a != b;
      case Name::Lt: return a < b;
      case Name::Le: return a <= b;
      case Name::Gt: return a > b;
      case Name::Ge: return a >= b;
      case Name::And: return a.bitwise_and(b);
      case Name::Or: return a.bitwise_or(b);
      case Name::Xor: return a.bitwise_xor(b);
      case Name::Not: return a.bitwise_not();
      case Name::ShiftLeft: return a.bitwise_left_shift(b);
      case Name::ShiftRight: return a.bitwise_right_shift(b);
      case Name::Exp: return a.exp();
      case Name::Exp2: return a.exp2();
      case Name::Log: return a.log();
      case Name::Log2: return a.log2();
      case Name::Log1p: return a.log1p();
      case Name::Sqrt: return a.sqrt();
      case Name::Rsqrt: return a.rsqrt();
      case Name::Tanh: return a.tanh();
      case Name::Sigmoid: return a.sigmoid();
      case Name::Sin: return a.sin();
      case Name::Cos: return a.cos();
      default: return a;  // a cast or the result
    }
    // clang-format on
  }

  at::TensorOptions integers_;
};

/// The call as one on sequences, whose scale is 0 and whose mask holds the logits.
sequence::Call with_logits_as_mask(const Call& call) {
  const Shapes shapes = Family::validate(call);
  const DenseFunction dense(call, shapes);
  Tensor visible;
  if (call.kv_num_blocks.defined()) {
    visible = dense.listed(call, call.kv_num_blocks, call.kv_indices);
    if (!shapes.mask.empty()) {
      visible = visible.logical_and(dense.run(shapes.mask, call.mask_tensors, {}, {}));
    }
    if (call.full_kv_num_blocks.defined()) {
      visible =
          visible.logical_or(dense.listed(call, call.full_kv_num_blocks, call.full_kv_indices));
    }
  }
  sequence::Call plain = call.plain();
  const at::ScalarType sums = accumulation_type(call.query.scalar_type());
  Tensor key = call.key.to(sums);
  if (!is_known_equal(key.sym_size(1), shapes.heads)) {
    key = key.repeat_interleave_symint(shapes.heads / key.sym_size(1), 1);
  }
  const c10::SymDimVector sizes = shapes.sizes(shapes.heads, shapes.queries, shapes.keys);
  Tensor logits = call.query.to(sums).matmul(key.mT()) *
                  scale_of(plain, shapes.depth.guard_int(__FILE__, __LINE__));
  if (!shapes.score.empty()) {
    // The function may hide pairs itself.
    const Tensor is_kept =
        dense.run(shapes.score, call.score_tensors, logits.detach(), {}) != -INFINITY;
    visible = visible.defined() ? visible.logical_and(is_kept) : is_kept;
    logits = dense.run(shapes.score, call.score_tensors, logits, visible);
  }
  logits = logits.expand_symint(sizes);
  plain.op += "_with_lse";
  plain.scale = 0;
  plain.attn_mask = visible.defined() ? at::where(visible, logits, -INFINITY) : logits;
  return plain;
}

}  // namespace

Tensors Family::formula(const Call& call) {
  return sequence::Family::formula(with_logits_as_mask(call));
}

Tensors Family::traceable_formula(const Call& call) {
  const sequence::Call plain = with_logits_as_mask(call);
  Tensors results = sequence::Family::traceable_formula(plain);
  results.push_back(is_known_equal(call.key.sym_size(2), 0) ? results[1]
                                                            : plain.attn_mask.amax(-1).detach());
  return results;
}

}  // namespace attnops::ops::flex
