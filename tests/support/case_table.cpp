#include "support/case_table.h"

#include <limits>
#include <string>

namespace attnops::test {
namespace {

using Cases = std::vector<Case>;

constexpr int64_t kMaxInt = std::numeric_limits<int64_t>::max();
constexpr int64_t kFar = int64_t{1} << 40;
constexpr MaskType kBool = MaskType::boolean;
constexpr MaskType kFloat = MaskType::floating;

void append(Cases& cases, const Cases& more) {
  cases.insert(cases.end(), more.begin(), more.end());
}

// The tables keep one case to a line or two.
// clang-format off

Cases shape_cases() {
  return {
      {.name = "plain"},
      {.name = "single_elements", .query_axes = {1, 1}, .queries = 1, .keys = 1, .dim = 1},
      {.name = "dim_1", .queries = 13, .keys = 19, .dim = 1},
      {.name = "dim_3", .queries = 13, .keys = 19, .dim = 3},
      {.name = "dim_59", .queries = 13, .keys = 19, .dim = 59},
      {.name = "dim_257", .queries = 13, .keys = 19, .dim = 257},
      {.name = "dim_257_few_queries", .keys = 19, .dim = 257},
      {.name = "dim_1024", .query_axes = {1, 1}, .queries = 9, .keys = 19, .dim = 1024},
      {.name = "wider_values", .queries = 13, .dim = 5, .value_dim = 67},
      {.name = "narrower_values", .queries = 13, .dim = 64, .value_dim = 1},
      {.name = "full_tiles", .query_axes = {1, 1}, .queries = 96, .keys = 256, .dim = 64},
      {.name = "partial_tiles", .query_axes = {1, 1}, .queries = 97, .keys = 257, .dim = 33},
      {.name = "two_row_blocks", .query_axes = {1, 1}, .queries = 513, .keys = 17},
      {.name = "decode", .query_axes = {2, 2}, .queries = 1, .keys = 531, .dim = 64},
      {.name = "eight_rows", .queries = 8, .keys = 300},
      {.name = "nine_rows", .queries = 9, .keys = 300},
      {.name = "rank_2", .query_axes = {}, .queries = 11},
      {.name = "rank_3", .query_axes = {3}, .queries = 11},
      {.name = "rank_5", .query_axes = {2, 3, 2}, .queries = 11},
      {.name = "eight_batch_axes", .query_axes = {2, 2, 2, 2, 1, 2, 2, 2, 2, 1},
       .key_axes = Sizes{2, 1, 2, 1, 1, 2, 1, 2, 1, 1}, .queries = 2, .keys = 3, .dim = 2},
  };
}

Cases empty_cases() {
  return {
      {.name = "no_batch", .query_axes = {0, 2}},
      {.name = "no_batch_shared_keys", .query_axes = {0, 2}, .key_axes = Sizes{1, 2},
       .mask = {kFloat, {4, 6}}},
      {.name = "no_batch_with_lengths", .query_axes = {0, 2}, .relative_bias = Sizes{2, 3},
       .query_lengths = Sizes{}, .key_lengths = Sizes{}},
      {.name = "no_queries", .queries = 0, .mask = {kFloat, {1, 6}}, .relative_bias = Sizes{2, 3}},
      {.name = "no_keys", .keys = 0, .mask = {kFloat, {4, 1}}, .relative_bias = Sizes{2, 3}},
      {.name = "no_keys_additive", .keys = 0, .dropout_p = 0.5, .score = "additive"},
      {.name = "no_value_dim", .queries = 11, .value_dim = 0, .mask = {kFloat, {11, 6}}},
      {.name = "no_value_dim_few_queries", .value_dim = 0},
      {.name = "no_dim", .queries = 11, .dim = 0, .value_dim = 5, .mask = {kFloat, {11, 6}}},
      {.name = "no_dim_cosine", .dim = 0, .value_dim = 5, .score = "cosine"},
      {.name = "no_dim_additive", .dim = 0, .value_dim = 5, .score = "additive"},
  };
}

Cases broadcast_cases() {
  return {
      {.name = "keys_shared_by_batch", .query_axes = {3, 2}, .key_axes = Sizes{1, 2}},
      {.name = "keys_shared_by_heads", .query_axes = {2, 3}, .key_axes = Sizes{2, 1}},
      {.name = "queries_shared_by_batch", .query_axes = {1, 2}, .key_axes = Sizes{3, 2}},
      {.name = "queries_shared_by_heads", .query_axes = {2, 1}, .key_axes = Sizes{2, 3}},
      {.name = "values_enlarge_batch", .query_axes = {1, 2}, .value_axes = Sizes{3, 2}},
      {.name = "values_enlarge_heads", .query_axes = {2, 1}, .value_axes = Sizes{2, 3}},
      {.name = "unequal_ranks", .query_axes = {2}, .key_axes = Sizes{3, 1, 2},
       .value_axes = Sizes{}, .dropout_p = 0.3},
      {.name = "crossed_batch_axes", .query_axes = {2, 1, 2}, .key_axes = Sizes{1, 3, 2},
       .queries = 11, .mask = {kFloat, {3, 1, 11, 6}}, .dropout_p = 0.3},
      {.name = "grouped", .query_axes = {2, 6}, .key_axes = Sizes{2, 2}, .queries = 17, .keys = 40,
       .enable_gqa = true},
      {.name = "grouped_6_2_3", .query_axes = {1, 6}, .key_axes = Sizes{1, 2},
       .value_axes = Sizes{1, 3}, .enable_gqa = true},
      {.name = "grouped_12_2_4", .query_axes = {2, 12}, .key_axes = Sizes{2, 2},
       .value_axes = Sizes{2, 4}, .queries = 11, .dropout_p = 0.3, .enable_gqa = true},
      {.name = "grouped_rank_3", .query_axes = {4}, .key_axes = Sizes{2}, .enable_gqa = true},
      {.name = "grouped_decode", .query_axes = {2, 8}, .key_axes = Sizes{2, 1}, .queries = 1,
       .keys = 300, .dim = 32, .is_causal = true, .enable_gqa = true, .align_end = true},
      {.name = "group_wider_than_a_panel", .query_axes = {1, 50}, .key_axes = Sizes{1, 1},
       .queries = 11, .keys = 20, .is_causal = true, .enable_gqa = true},
  };
}

Cases mask_cases() {
  return {
      {.name = "bool_mask", .query_axes = {2, 2}, .queries = 25, .keys = 33,
       .mask = {kBool, {2, 2, 25, 33}, Hidden::whole_rows}},
      {.name = "float_mask", .query_axes = {2, 2}, .queries = 25, .keys = 33,
       .mask = {kFloat, {2, 2, 25, 33}, Hidden::whole_rows}},
      {.name = "float32_mask", .queries = 25, .keys = 33, .mask = {kFloat, {25, 33}},
       .float32_mask = true},
      {.name = "mask_rank_0", .mask = {kFloat, {}}},
      {.name = "mask_rank_1", .queries = 11, .keys = 33, .mask = {kFloat, {33}}},
      {.name = "mask_rank_3", .query_axes = {2, 2}, .mask = {kFloat, {2, 4, 6}}},
      {.name = "bool_mask_rank_3", .query_axes = {2, 2}, .mask = {kBool, {2, 4, 6}}},
      {.name = "mask_of_keys", .query_axes = {3, 2}, .queries = 25, .keys = 33,
       .mask = {kFloat, {3, 1, 1, 33}}},
      {.name = "mask_of_queries", .queries = 25, .keys = 33, .mask = {kFloat, {25, 1}}},
      {.name = "bool_mask_of_queries", .queries = 25, .keys = 33, .mask = {kBool, {25, 1}}},
      {.name = "mask_hides_first_tiles", .queries = 11, .keys = 600,
       .mask = {kFloat, {11, 600}, Hidden::leading_keys}},
      {.name = "mask_hides_whole_tiles", .query_axes = {1, 1}, .queries = 150, .keys = 800,
       .mask = {kBool, {150, 800}, Hidden::off_diagonal}},
      {.name = "mask_and_causal", .queries = 50, .keys = 50, .mask = {kBool, {50, 50}},
       .is_causal = true},
      {.name = "mask_per_grouped_head", .query_axes = {1, 4}, .key_axes = Sizes{1, 2},
       .queries = 13, .keys = 33, .mask = {kFloat, {4, 13, 33}}, .enable_gqa = true},
  };
}

Cases visibility_cases() {
  return {
      {.name = "causal", .query_axes = {1, 1}, .queries = 270, .keys = 270, .is_causal = true},
      {.name = "causal_more_keys", .queries = 25, .keys = 300, .is_causal = true},
      {.name = "causal_more_queries", .queries = 100, .keys = 17, .is_causal = true},
      {.name = "causal_end", .queries = 25, .keys = 300, .is_causal = true, .align_end = true},
      {.name = "causal_end_more_queries", .queries = 100, .keys = 17, .is_causal = true,
       .align_end = true},
      {.name = "offset", .queries = 25, .keys = 120, .is_causal = true, .query_offset = 80},
      {.name = "negative_offset", .queries = 60, .keys = 60, .is_causal = true,
       .query_offset = -50},
      {.name = "window", .query_axes = {1, 1}, .queries = 300, .keys = 300, .window_left = 20,
       .window_right = 7},
      {.name = "window_left_only", .queries = 60, .keys = 40, .window_left = 5},
      {.name = "window_right_only", .queries = 40, .keys = 60, .window_right = 5},
      {.name = "window_of_one", .queries = 40, .keys = 30, .window_left = 0, .window_right = 0},
      {.name = "causal_beats_window_right", .queries = 40, .keys = 40, .is_causal = true,
       .window_right = 9},
      {.name = "window_decode", .queries = 2, .keys = 600, .is_causal = true, .window_left = 100,
       .align_end = true},
      {.name = "widest_window", .queries = 11, .window_left = kMaxInt, .window_right = kMaxInt,
       .query_offset = -3},
      {.name = "widest_window_end", .keys = 20, .window_left = kMaxInt, .window_right = kMaxInt,
       .align_end = true},
      {.name = "far_offset", .queries = 11, .keys = 20, .window_left = kFar - 2,
       .relative_bias = Sizes{2, 5}, .query_offset = kFar},
      {.name = "far_negative_offset", .queries = 11, .keys = 20, .window_right = kFar + 2,
       .relative_bias = Sizes{2, 5}, .query_offset = -kFar},
      {.name = "key_lengths", .query_axes = {4, 1}, .queries = 11, .keys = 260,
       .key_lengths = Sizes{260, 0, 1, 97}},
      {.name = "query_lengths", .query_axes = {4, 1}, .queries = 55, .keys = 20,
       .query_lengths = Sizes{0, 55, 49, 1}, .length_dtype = c10::kInt},
      {.name = "lengths_end", .query_axes = {3, 2}, .queries = 25, .keys = 70, .is_causal = true,
       .align_end = true, .query_lengths = Sizes{25, 7, 20}, .key_lengths = Sizes{33, 70, 5}},
      {.name = "lengths_decode", .query_axes = {3, 2}, .queries = 1, .keys = 300, .is_causal = true,
       .align_end = true, .key_lengths = Sizes{300, 0, 131}},
      {.name = "lengths_shared_keys", .query_axes = {2, 2}, .key_axes = Sizes{1, 2},
       .key_lengths = Sizes{2, 5}},
  };
}

Cases score_cases() {
  return {
      {.name = "scale", .queries = 11, .keys = 33, .scale = 0.9},
      {.name = "negative_scale", .queries = 11, .keys = 33, .is_causal = true, .scale = -0.5},
      {.name = "zero_scale", .queries = 11, .keys = 33, .is_causal = true, .scale = 0.0},
      {.name = "cosine", .queries = 25, .keys = 270, .dim = 19, .score = "cosine"},
      {.name = "cosine_decode", .queries = 1, .keys = 270, .scale = 5.0, .score = "cosine"},
      {.name = "cosine_long_vectors", .queries = 11, .magnitude = 30, .score = "cosine"},
      {.name = "additive", .queries = 25, .keys = 270, .dim = 19, .value_dim = 5,
       .score = "additive"},
      {.name = "additive_decode", .queries = 1, .keys = 270, .scale = 2.0, .score = "additive"},
      {.name = "additive_per_head", .query_axes = {2, 4}, .key_axes = Sizes{2, 2}, .queries = 11,
       .enable_gqa = true, .score = "additive", .score_weight_per_head = true,
       .float32_parameters = true},
      {.name = "additive_rank_2", .query_axes = {}, .score = "additive"},
      {.name = "additive_some_values_past_10", .queries = 55, .keys = 300, .magnitude = 2.9,
       .score = "additive"},
      {.name = "additive_large", .queries = 25, .keys = 100, .magnitude = 60, .score = "additive"},
      {.name = "softcap", .queries = 25, .keys = 100, .magnitude = 2, .softcap = 1.5},
      {.name = "softcap_far_above_scores", .queries = 25, .keys = 100, .softcap = 1e4},
      {.name = "softcap_far_below_scores", .queries = 25, .keys = 100, .softcap = 0.01},
      {.name = "softcap_before_biases", .queries = 11, .keys = 33, .mask = {kFloat, {11, 33}},
       .softcap = 0.5, .relative_bias = Sizes{2, 7}, .alibi_slope = 0.25},
      {.name = "relative_bias", .queries = 55, .keys = 270, .relative_bias = Sizes{2, 17}},
      {.name = "relative_bias_shared", .query_axes = {2, 3}, .queries = 25, .keys = 33,
       .relative_bias = Sizes{1, 9}, .float32_parameters = true},
      {.name = "relative_bias_of_one", .queries = 11, .relative_bias = Sizes{2, 1}},
      {.name = "relative_bias_unclamped", .queries = 25, .keys = 33,
       .relative_bias = Sizes{2, 201}, .query_offset = -4},
      {.name = "relative_bias_decode", .queries = 1, .keys = 270, .align_end = true,
       .relative_bias = Sizes{2, 65}},
      {.name = "alibi", .queries = 110, .keys = 110, .alibi_slope = 0.5},
      {.name = "alibi_decode", .query_axes = {1, 4}, .key_axes = Sizes{1, 2}, .queries = 2,
       .keys = 600, .is_causal = true, .enable_gqa = true, .align_end = true, .alibi_slope = 0.5,
       .float32_parameters = true},
      {.name = "dropout", .query_axes = {2, 2}, .queries = 55, .keys = 270, .dropout_p = 0.3},
      {.name = "dropout_decode", .queries = 1, .keys = 270, .dropout_p = 0.6},
      {.name = "dropout_of_all", .queries = 11, .dropout_p = 1},
  };
}

Case every_option(const std::string& score, int64_t queries) {
  return {.name = "every_option_" + score + "_" + std::to_string(queries),
          .query_axes = {2, 4}, .key_axes = Sizes{2, 2}, .queries = queries, .keys = 37, .dim = 9,
          .value_dim = 17, .mask = {kFloat, {2, 1, queries, 37}}, .dropout_p = 0.2,
          .is_causal = true, .scale = 0.7, .enable_gqa = true, .score = score,
          .score_weight_per_head = score == "additive", .softcap = 3.0, .window_left = 19,
          .window_right = 2, .align_end = true, .relative_bias = Sizes{4, 11}, .alibi_slope = 0.25,
          .query_offset = -1, .query_lengths = Sizes{queries, queries - 1},
          .key_lengths = Sizes{30, 37}};
}

Cases packed_table() {
  const Sizes lengths{5, 0, 49, 1, 100};
  const Sizes other_lengths{7, 3, 0, 260, 33};
  Cases cases{
      {.name = "self", .query_lengths = lengths, .key_lengths = lengths},
      {.name = "cross", .value_dim = 3, .query_lengths = lengths, .key_lengths = other_lengths,
       .length_dtype = c10::kInt},
      {.name = "causal", .is_causal = true, .query_lengths = lengths, .key_lengths = other_lengths},
      {.name = "spare_tokens", .query_lengths = Sizes{3, 11}, .key_lengths = Sizes{4, 20},
       .spare_tokens = 5},
      {.name = "decode", .is_causal = true, .align_end = true,
       .query_lengths = Sizes{1, 1, 1, 1, 1}, .key_lengths = other_lengths},
      {.name = "no_sequences", .query_lengths = Sizes{}, .key_lengths = Sizes{}, .spare_tokens = 2},
      {.name = "no_tokens", .query_lengths = Sizes{0, 0}, .key_lengths = Sizes{0, 0}},
      {.name = "no_keys", .query_lengths = Sizes{2, 3}, .key_lengths = Sizes{0, 0}},
      {.name = "dropout", .dropout_p = 0.4, .query_lengths = lengths, .key_lengths = other_lengths},
      {.name = "strided", .query_lengths = Sizes{3, 11}, .key_lengths = Sizes{4, 20},
       .layouts = {.query = Layout::heads_inside, .key = Layout::strided,
                   .value = Layout::transposed, .lengths = Layout::strided,
                   .cotangents = Layout::padded_rows}},
  };
  for (Case& c : cases) {
    c.query_axes = {2};
  }
  for (const char* score : {"dot", "cosine", "additive"}) {
    Case c = every_option(score, 13);
    c.query_axes = {6};
    c.key_axes = Sizes{2};
    c.value_axes = Sizes{3};
    c.mask = {};
    c.query_offset = 0;
    c.relative_bias = Sizes{6, 11};
    cases.push_back(c);
  }
  return cases;
}

Cases large_table() {
  const Sizes uneven{3, 600, 0, 17, 40, 1};
  return {
      {.name = "many_heads", .query_axes = {3, 5}, .queries = 100, .keys = 110, .dim = 32},
      {.name = "one_head", .query_axes = {1, 1}, .queries = 530, .keys = 520, .dim = 48},
      {.name = "one_head_causal_dropout", .op = Operator::with_lse, .query_axes = {1, 1},
       .queries = 600, .keys = 600, .dim = 32, .dropout_p = 0.2, .is_causal = true},
      {.name = "one_key_head", .query_axes = {1, 6}, .key_axes = Sizes{1, 1}, .queries = 180,
       .keys = 200, .dim = 32, .enable_gqa = true, .score = "cosine",
       .relative_bias = Sizes{6, 33}},
      {.name = "three_blocks", .op = Operator::with_lse, .query_axes = {1, 1}, .queries = 1057,
       .keys = 257, .dim = 16, .dropout_p = 0.1, .relative_bias = Sizes{1, 9}},
      {.name = "block_and_a_row", .query_axes = {1, 2}, .key_axes = Sizes{1, 1}, .queries = 529,
       .keys = 300, .dim = 16, .is_causal = true, .enable_gqa = true, .score = "cosine"},
      {.name = "few_keys", .query_axes = {1, 1}, .queries = 5000, .keys = 20, .dim = 64},
      {.name = "few_queries", .op = Operator::with_lse, .query_axes = {1, 1}, .queries = 20,
       .keys = 5000, .dim = 64},
      {.name = "decode", .op = Operator::with_lse, .query_axes = {1, 1}, .queries = 8, .keys = 8200,
       .dim = 64, .mask = {kBool, {8, 8200}, Hidden::off_diagonal}},
      {.name = "decode_grouped", .query_axes = {1, 4}, .key_axes = Sizes{1, 1}, .queries = 2,
       .keys = 4100, .dim = 64, .dropout_p = 0.1, .is_causal = true, .enable_gqa = true,
       .align_end = true, .relative_bias = Sizes{4, 65}, .key_lengths = Sizes{4000}},
      {.name = "decode_by_columns", .query_axes = {1, 1}, .queries = 2, .keys = 4203, .dim = 37,
       .value_dim = 22, .is_causal = true, .window_left = 3900, .align_end = true,
       .layouts = {.key = Layout::transposed, .value = Layout::transposed}},
      {.name = "decode_one_column", .query_axes = {2, 1}, .queries = 1, .keys = 1300, .dim = 1,
       .dropout_p = 0.1, .softcap = 2.0, .key_lengths = Sizes{1300, 70}},
      {.name = "window", .query_axes = {1, 1}, .queries = 700, .keys = 700, .dim = 64,
       .window_left = 100, .window_right = 30, .alibi_slope = 0.05},
      {.name = "window_leaves_keys_and_queries_unseen", .query_axes = {1, 2},
       .key_axes = Sizes{1, 1}, .queries = 700, .keys = 1000, .dim = 32, .enable_gqa = true,
       .window_left = 200, .window_right = 40, .query_offset = 600},
      {.name = "additive", .query_axes = {1, 1}, .queries = 200, .keys = 400, .dim = 16,
       .value_dim = 64, .score = "additive"},
      {.name = "uneven_lengths", .query_axes = {3, 1}, .queries = 400, .keys = 400, .dim = 48,
       .query_lengths = Sizes{9, 400, 0}, .key_lengths = Sizes{30, 390, 5}},
      {.name = "small_shared_mask", .query_axes = {4, 2}, .queries = 130, .keys = 140, .dim = 32,
       .mask = {kFloat, {130, 140}}},
      {.name = "large_shared_mask", .query_axes = {1, 2}, .queries = 515, .keys = 515, .dim = 16,
       .mask = {kFloat, {515, 515}, Hidden::off_diagonal}},
      {.name = "large_mask_shared_in_groups", .query_axes = {2, 2}, .key_axes = Sizes{2, 1},
       .queries = 330, .keys = 400, .mask = {kFloat, {2, 1, 330, 400}}, .is_causal = true,
       .enable_gqa = true, .float32_mask = true},
      {.name = "one_head_mask_of_keys", .query_axes = {1, 1}, .queries = 520, .keys = 300,
       .dim = 48, .mask = {kFloat, {1, 300}}},
      {.name = "weights", .op = Operator::weights, .query_axes = {1, 1}, .queries = 520,
       .keys = 300, .dim = 48, .is_causal = true, .relative_bias = Sizes{1, 9}},
      {.name = "mean_weights", .op = Operator::mean_weights, .query_axes = {1, 4},
       .key_axes = Sizes{1, 2}, .queries = 200, .keys = 270, .dim = 32, .enable_gqa = true},
      {.name = "packed_uneven", .op = Operator::packed, .query_axes = {1}, .dim = 32,
       .is_causal = true, .relative_bias = Sizes{1, 9}, .query_lengths = uneven,
       .key_lengths = uneven, .spare_tokens = 3},
      {.name = "batch_65536", .query_axes = {65536, 1}, .queries = 2, .keys = 2, .dim = 2},
      {.name = "heads_65536", .query_axes = {1, 65536}, .queries = 2, .keys = 2, .dim = 2},
  };
}

// clang-format on

/// Few queries and many take different paths through the kernels.
constexpr std::array<int64_t, 3> kQueryCounts{3, 13, 19};

Cases combined_cases() {
  Cases cases;
  for (const int64_t queries : kQueryCounts) {
    for (const char* score : {"dot", "cosine", "additive"}) {
      cases.push_back(every_option(score, queries));
    }
  }
  return cases;
}

Cases layout_cases() {
  Cases cases;
  for (const int64_t queries : kQueryCounts) {
    for (const Layout layout : {Layout::heads_inside, Layout::transposed, Layout::padded_rows,
                                Layout::strided, Layout::unaligned, Layout::expanded}) {
      Case c = every_option("dot", queries);
      c.name.append("_").append(name_of(layout));
      c.layouts = {layout, layout, layout, layout, layout, layout, layout};
      if (layout == Layout::expanded) {
        c.layouts.cotangents = Layout::constant;
      }
      cases.push_back(c);
    }
  }
  return cases;
}

Cases single_gradient_cases() {
  const std::array<std::pair<const char*, bool Gradients::*>, 6> inputs{
      {{"query", &Gradients::query},
       {"key", &Gradients::key},
       {"value", &Gradients::value},
       {"attn_mask", &Gradients::attn_mask},
       {"score_weight", &Gradients::score_weight},
       {"relative_bias", &Gradients::relative_bias}}};
  Cases cases;
  for (const auto& [name, member] : inputs) {
    Case c = every_option(member == &Gradients::score_weight ? "additive" : "cosine", 13);
    c.name = std::string("only_gradient_of_") + name;
    c.gradients = {false, false, false, false, false, false};
    c.gradients.*member = true;
    cases.push_back(c);
  }
  return cases;
}

}  // namespace

Cases padded_cases() {
  Cases cases;
  for (const auto group : {shape_cases, empty_cases, broadcast_cases, mask_cases, visibility_cases,
                           score_cases, combined_cases, layout_cases, single_gradient_cases}) {
    append(cases, group());
  }
  return cases;
}

Cases packed_cases() {
  Cases cases;
  for (const Case& c : packed_table()) {
    cases.push_back(with_operator(c, Operator::packed));
  }
  return cases;
}

Cases large_cases() {
  Cases cases = large_table();
  for (Case& c : cases) {
    c.threads = {1, 2, 3, 7, 40};
  }
  return cases;
}

Cases all_small_cases() {
  Cases cases = in_all_dtypes(packed_cases());
  for (const Case& c : padded_cases()) {
    append(cases, in_all_dtypes({with_operator(c, Operator::with_lse)}));
    cases.push_back(with_operator(c, Operator::attention));
    cases.push_back(with_operator(c, Operator::weights));
    if (!c.query_axes.empty()) {
      cases.push_back(with_operator(c, Operator::mean_weights));
    }
  }
  return cases;
}

}  // namespace attnops::test
