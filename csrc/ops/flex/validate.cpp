#include <ATen/autocast_mode.h>

#include "ops/common/argument_checks.h"
#include "ops/flex/functions.h"

namespace attnops::ops::flex {
namespace {

/// `prefix` is "" or "full_".
void check_list(const Call& call, const Shapes& shapes, std::string_view prefix,
                const at::Tensor& counts, const at::Tensor& columns) {
  ATTNOPS_CHECK(kName, counts.defined() && columns.defined(),
                "block_mask must have both {0}kv_num_blocks and {0}kv_indices, got {1} and {2}",
                prefix, value_text(counts), value_text(columns));
  const c10::SymInt rows = (shapes.queries + (call.block_size[0] - 1)) / call.block_size[0];
  const int64_t rank = counts.dim();
  ATTNOPS_CHECK(kName,
                rank >= 1 && rank <= 3 && holds_equal(counts.sym_size(-1), rows) &&
                    (rank < 2 || broadcasts_to(counts.sym_size(-2), shapes.heads)) &&
                    (rank < 3 || broadcasts_to(counts.sym_size(-3), shapes.batch[0])),
                "block_mask's {}kv_num_blocks must have shape [{} or 1, {} or 1, {}], got {}",
                prefix, text(shapes.batch[0]), text(shapes.heads), text(rows), shape_text(counts));
  ATTNOPS_CHECK(
      kName,
      columns.dim() == rank + 1 &&
          holds_equal_sizes(columns.sym_sizes().slice(0, rank), counts.sym_sizes()),
      "block_mask's {0}kv_indices must have the shape of {0}kv_num_blocks, {1}, and one more axis, "
      "got {2}",
      prefix, shape_text(counts), shape_text(columns));
}

void check_block_mask(const Call& call, const Shapes& shapes) {
  const bool has_full = call.full_kv_num_blocks.defined() || call.full_kv_indices.defined();
  if (!call.kv_num_blocks.defined() && !call.kv_indices.defined() && !has_full &&
      call.block_size.empty() && call.mask_mod.empty()) {
    return;
  }
  check_block_size(kName, call.block_size);
  ATTNOPS_CHECK(
      kName,
      holds_equal(call.mask_queries, shapes.queries) && holds_equal(call.mask_keys, shapes.keys),
      "block_mask must be made for the {} queries and {} keys of this call, got one for {} and {}",
      text(shapes.queries), text(shapes.keys), text(call.mask_queries), text(call.mask_keys));
  check_list(call, shapes, "", call.kv_num_blocks, call.kv_indices);
  if (has_full) {
    check_list(call, shapes, "full_", call.full_kv_num_blocks, call.full_kv_indices);
  }
}

}  // namespace

void check_block_size(std::string_view op, at::IntArrayRef block_size) {
  const auto is_valid = [](int64_t size) { return size >= 1 && size <= core::kMaxAxisSize; };
  ATTNOPS_CHECK(op, block_size.size() == 2 && std::ranges::all_of(block_size, is_valid),
                "the block size must be two numbers from 1 to {}, got {}", core::kMaxAxisSize,
                text(block_size));
}

sequence::Call Call::plain() const {
  return {.op = std::string(kName),
          .query = query,
          .key = key,
          .value = value,
          .seed = seed,
          .dropout_p = dropout_p,
          .scale = scale,
          .enable_gqa = enable_gqa};
}

void Call::cast_for_autocast(c10::DeviceType device) {
  for (at::Tensor* input : {&query, &key, &value}) {
    *input = at::autocast::cached_cast(at::autocast::get_autocast_dtype(device), *input, device);
  }
}

Shapes Family::validate(const Call& call) {
  for_each_tensor(call, [](const Declaration& declared, const at::Tensor& tensor) {
    ATTNOPS_CHECK(kName, declared.role != Role::Input || (tensor.defined() && tensor.dim() == 4),
                  "{} must have 4 axes (B, H, length, D), got {}", declared.name,
                  value_text(tensor));
  });
  const at::ScalarType sums = accumulation_type(call.query.scalar_type());
  Shapes shapes{
      sequence::Family::validate(call.plain()),
      read_function(kName, program::Kind::Score, call.score_mod, call.score_tensors, sums),
      read_function(kName, program::Kind::Mask, call.mask_mod, call.mask_tensors, sums)};
  check_roles(call);
  check_block_mask(call, shapes);
  return shapes;
}

}  // namespace attnops::ops::flex
