#include "support/case.h"

#include <c10/util/ArrayRef.h>

#include <cstddef>

namespace attnops::test {
namespace {

template <typename Enum, size_t Count>
const char* pick_name(Enum value, const std::array<const char*, Count>& names) {
  return names.at(static_cast<size_t>(value));
}

template <typename T>
void print(std::ostream& out, const char* name, const T& value) {
  out << ' ' << name << '=' << value;
}

template <typename T>
void print(std::ostream& out, const char* name, const std::vector<T>& values) {
  print(out, name, c10::ArrayRef<T>(values));
}

template <typename T>
void print(std::ostream& out, const char* name, const std::optional<T>& value) {
  if (value) {
    print(out, name, *value);
  }
}

void print(std::ostream& out, const char* name, bool is_set) {
  if (is_set) {
    out << ' ' << name;
  }
}

void print(std::ostream& out, const char* name, Layout layout) {
  if (layout != Layout::contiguous) {
    print(out, name, name_of(layout));
  }
}

void print_shapes(std::ostream& out, const Case& c) {
  print(out, "query_axes", c.query_axes);
  print(out, "key_axes", c.key_axes);
  print(out, "value_axes", c.value_axes);
  if (c.op == Operator::packed) {
    print(out, "spare_tokens", c.spare_tokens);
  } else {
    print(out, "queries", c.queries);
    print(out, "keys", c.keys);
  }
  print(out, "dim", c.dim);
  print(out, "value_dim", c.value_dim);
  print(out, "magnitude", c.magnitude);
  print(out, "query_lengths", c.query_lengths);
  print(out, "key_lengths", c.key_lengths);
  print(out, "length_dtype", c.length_dtype);
}

void print_options(std::ostream& out, const Case& c) {
  if (c.mask.type != MaskType::none) {
    print(out, c.mask.type == MaskType::boolean ? "bool_mask" : "float_mask", c.mask.sizes);
    print(out, "hidden",
          pick_name(c.mask.hidden, std::array{"nothing", "scattered", "whole_rows", "leading_keys",
                                              "off_diagonal"}));
    print(out, "float32_mask", c.float32_mask);
  }
  print(out, "dropout_p", c.dropout_p);
  print(out, "is_causal", c.is_causal);
  print(out, "scale", c.scale);
  print(out, "enable_gqa", c.enable_gqa);
  print(out, "score", c.score);
  print(out, "score_weight_per_head", c.score_weight_per_head);
  print(out, "softcap", c.softcap);
  print(out, "window_left", c.window_left);
  print(out, "window_right", c.window_right);
  print(out, "align_end", c.align_end);
  print(out, "relative_bias", c.relative_bias);
  print(out, "alibi_slope", c.alibi_slope);
  print(out, "query_offset", c.query_offset);
  print(out, "float32_parameters", c.float32_parameters);
}

void print_layouts(std::ostream& out, const Layouts& layouts) {
  print(out, "query", layouts.query);
  print(out, "key", layouts.key);
  print(out, "value", layouts.value);
  print(out, "mask", layouts.mask);
  print(out, "parameters", layouts.parameters);
  print(out, "lengths", layouts.lengths);
  print(out, "cotangents", layouts.cotangents);
}

void print_gradients(std::ostream& out, const Gradients& gradients) {
  print(out, "query", gradients.query);
  print(out, "key", gradients.key);
  print(out, "value", gradients.value);
  print(out, "attn_mask", gradients.attn_mask);
  print(out, "score_weight", gradients.score_weight);
  print(out, "relative_bias", gradients.relative_bias);
}

}  // namespace

const char* name_of(Operator op) {
  return pick_name(op, std::array{"attention", "with_lse", "weights", "mean_weights", "packed"});
}

const char* name_of(Layout layout) {
  return pick_name(layout, std::array{"contiguous", "heads_inside", "transposed", "padded_rows",
                                      "strided", "unaligned", "expanded", "constant"});
}

Case with_operator(Case original, Operator op) {
  original.op = op;
  original.name.append("_").append(name_of(op));
  return original;
}

Case with_dtype(Case original, c10::ScalarType dtype) {
  original.dtype = dtype;
  original.name.append("_").append(c10::toString(dtype));
  return original;
}

std::vector<Case> in_all_dtypes(const std::vector<Case>& cases) {
  std::vector<Case> result;
  for (const Case& c : cases) {
    for (const c10::ScalarType dtype : kAllDtypes) {
      result.push_back(with_dtype(c, dtype));
    }
  }
  return result;
}

std::ostream& operator<<(std::ostream& out, const Case& c) {
  out << c.name << ": " << name_of(c.op) << ' ' << c.dtype;
  print(out, "seed", c.seed);
  print(out, "threads", c.threads);
  print_shapes(out << "\n  shapes:", c);
  print_options(out << "\n  options:", c);
  print_layouts(out << "\n  layouts:", c.layouts);
  print_gradients(out << "\n  gradients:", c.gradients);
  if (c.op == Operator::with_lse) {
    print(out, "loss", pick_name(c.loss, std::array{"output_and_lse", "output", "lse"}));
  }
  return out;
}

}  // namespace attnops::test
