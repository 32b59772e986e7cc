#include "support/random_case.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <random>
#include <string>

namespace attnops::test {
namespace {

/// The standard's distributions differ between libraries; its engines do not.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  /// Both ends included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }

  bool percent(int64_t chance) { return between(0, 99) < chance; }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return *(choices.begin() + between(0, std::ssize(choices) - 1));
  }

  /// One of the edges, or a neighbour of it.
  int64_t around(std::initializer_list<int64_t> edges) {
    const int64_t edge = pick(edges);
    return edge + between(-1, 1);
  }

 private:
  std::mt19937_64 engine_;
};

int64_t head_count(const Case& c) {
  return c.query_axes.empty() ? 1 : c.query_axes.back();
}

/// Whether the case may take the length and per-head options.
bool has_batch_and_heads(const Case& c) {
  return c.op == Operator::packed || c.query_axes.size() == 2;
}

void draw_axes(Dice& dice, Case& c) {
  const int64_t lowest_rank = c.op == Operator::mean_weights ? 3 : 2;
  const int64_t rank = c.op == Operator::packed ? 3
                       : dice.percent(80)       ? 4
                                                : dice.between(lowest_rank, 6);
  c.query_axes.clear();
  if (rank == 2) {
    return;
  }
  for (int64_t axis = 3; axis < rank; ++axis) {
    c.query_axes.push_back(dice.between(1, 3));
  }
  const int64_t heads = dice.pick({1, 1, 2, 3, 4, 6, 8});
  c.query_axes.push_back(heads);
  c.enable_gqa = dice.percent(45);

  const auto draw_divisor = [&] {
    int64_t divisor = dice.between(1, heads);
    while (heads % divisor != 0) {
      --divisor;
    }
    return divisor;
  };
  const auto draw_key_axes = [&] {
    Sizes axes = c.query_axes;
    for (int64_t& size : axes) {
      size = c.op != Operator::packed && dice.percent(12) ? 1 : size;
    }
    axes.back() = c.enable_gqa ? draw_divisor() : axes.back();
    return axes;
  };
  c.key_axes = draw_key_axes();
  if (dice.percent(20)) {
    c.value_axes = draw_key_axes();
  }
}

void draw_sizes(Dice& dice, Case& c) {
  c.score = dice.pick({"dot", "dot", "cosine", "additive"});
  c.score_weight_per_head = c.score == "additive" && has_batch_and_heads(c) && dice.percent(50);

  // These bound the time that the reference takes. The larger is enough to be split among threads.
  const bool is_large = dice.percent(10);
  const int64_t max_scores = is_large ? 400'000 : 40'000;
  const int64_t max_additive_terms = is_large ? 2'000'000 : 300'000;
  int64_t scores = 0;
  do {
    c.queries = dice.percent(25) ? dice.between(1, 4)
                                 : dice.around({6, 8, 12, 16, 24, 48, 64, 96, 128, 256, 512});
    c.keys = dice.percent(15) ? dice.between(1, 700)
                              : dice.around({2, 4, 8, 16, 32, 48, 96, 128, 192, 256, 384, 512});
    c.dim = dice.around({2, 4, 8, 16, 32, 64, 128});
    scores = c10::multiply_integers(c.query_axes) * c.queries * c.keys;
  } while (scores > max_scores || (is_large && scores < max_scores / 8) ||
           (c.score == "additive" && scores * c.dim > max_additive_terms));
  if (dice.percent(40)) {
    c.value_dim = dice.around({2, 4, 8, 16, 32, 64, 96});
  }
}

void draw_lengths(Dice& dice, Case& c) {
  const bool is_packed = c.op == Operator::packed;
  const int64_t samples = is_packed ? dice.between(1, 4) : c.query_axes.front();
  const auto draw = [&](int64_t limit) {
    Sizes lengths(samples);
    for (int64_t& length : lengths) {
      length = dice.percent(30) ? limit : dice.percent(10) ? 0 : dice.between(0, limit);
    }
    return lengths;
  };
  if (is_packed || dice.percent(30)) {
    c.query_lengths = draw(c.queries);
  }
  if (is_packed || dice.percent(35)) {
    c.key_lengths = draw(c.keys);
  }
  c.spare_tokens = is_packed && dice.percent(40) ? dice.between(1, 9) : 0;
  c.length_dtype = dice.pick({c10::kInt, c10::kLong});
}

void draw_mask(Dice& dice, Case& c) {
  c.mask.type = dice.pick({MaskType::boolean, MaskType::floating, MaskType::floating});
  c.mask.hidden = dice.pick({Hidden::nothing, Hidden::scattered, Hidden::whole_rows,
                             Hidden::leading_keys, Hidden::off_diagonal});
  Sizes sizes = c.query_axes;
  for (int64_t& size : sizes) {
    size = dice.percent(50) ? 1 : size;
  }
  sizes.push_back(dice.percent(20) ? 1 : c.queries);
  sizes.push_back(dice.percent(8) ? 1 : c.keys);
  const int64_t omitted_axes = dice.percent(30) ? dice.between(0, std::ssize(c.query_axes)) : 0;
  c.mask.sizes.assign(sizes.begin() + omitted_axes, sizes.end());
  c.float32_mask = dice.percent(40);
}

void draw_visibility(Dice& dice, Case& c) {
  c.is_causal = dice.percent(35);
  c.align_end = dice.percent(30);
  const auto draw_reach = [&] { return dice.between(0, dice.percent(50) ? 8 : c.keys); };
  if (dice.percent(30)) {
    c.window_left = draw_reach();
  }
  if (dice.percent(25)) {
    c.window_right = draw_reach();
  }
  if (c.op != Operator::packed && dice.percent(25)) {
    c.query_offset = dice.between(-c.queries / 2, c.keys / 2);
  }
  if (c.op != Operator::packed && dice.percent(45)) {
    draw_mask(dice, c);
  }
  if (has_batch_and_heads(c)) {
    draw_lengths(dice, c);
  }
}

// Scores stay within a few tens. Beyond that, the float64 reference's own rounding of a score
// exceeds the tolerance for float64.
void draw_scores(Dice& dice, Case& c) {
  if (dice.percent(30)) {
    c.scale = c.score == "dot" ? dice.pick({-0.2, 0.0, 0.05, 0.25}) : dice.pick({-1.0, 0.5, 3.0});
  }
  if (c.score != "dot" && dice.percent(35)) {
    c.magnitude = dice.pick({0.25, 3.0, 12.0});
  }
  if (dice.percent(25)) {
    c.softcap = dice.pick({0.5, 2.0, 30.0});
  }
  if (has_batch_and_heads(c) && dice.percent(35)) {
    const int64_t rows = dice.percent(30) ? 1 : head_count(c);
    c.relative_bias = Sizes{rows, 2 * dice.pick<int64_t>({0, 1, 5, 16, 100}) + 1};
  }
  if (has_batch_and_heads(c) && dice.percent(25)) {
    const int64_t farthest = c.queries + c.keys + std::abs(c.query_offset);
    c.alibi_slope = dice.pick({-4.0, 4.0, 12.0}) / static_cast<double>(farthest);
  }
  c.float32_parameters = dice.percent(40);
  if (dice.percent(30)) {
    c.dropout_p = dice.pick({0.1, 0.5, 0.8});
  }
}

void draw_layouts(Dice& dice, Layouts& layouts) {
  for (Layout* layout : {&layouts.query, &layouts.key, &layouts.value, &layouts.mask,
                         &layouts.parameters, &layouts.cotangents}) {
    if (dice.percent(50)) {
      *layout =
          dice.pick({Layout::heads_inside, Layout::heads_inside, Layout::transposed,
                     Layout::padded_rows, Layout::strided, Layout::unaligned, Layout::expanded});
    }
  }
  if (dice.percent(8)) {
    layouts.cotangents = Layout::constant;
  }
  layouts.lengths = dice.pick({Layout::contiguous, Layout::strided, Layout::unaligned});
}

void draw_gradients(Dice& dice, Case& c) {
  Gradients& wanted = c.gradients;
  if (dice.percent(40)) {
    for (bool* is_wanted : {&wanted.query, &wanted.key, &wanted.value, &wanted.attn_mask,
                            &wanted.score_weight, &wanted.relative_bias}) {
      *is_wanted = dice.percent(50);
    }
  }
  c.loss = dice.pick({Loss::output_and_lse, Loss::output_and_lse, Loss::output, Loss::lse});
}

}  // namespace

Case random_case(uint64_t seed) {
  Dice dice(seed);
  Case c{.name = "seed_" + std::to_string(seed), .seed = seed};
  c.op =
      dice.pick({Operator::attention, Operator::attention, Operator::with_lse, Operator::with_lse,
                 Operator::packed, Operator::packed, Operator::weights, Operator::mean_weights});
  c.dtype = dice.pick({c10::kDouble, c10::kFloat, c10::kFloat, c10::kBFloat16, c10::kHalf});
  c.threads = {dice.pick({1, 2, 3, 7})};
  draw_axes(dice, c);
  draw_sizes(dice, c);
  draw_visibility(dice, c);
  draw_scores(dice, c);
  draw_layouts(dice, c.layouts);
  draw_gradients(dice, c);
  return c;
}

}  // namespace attnops::test
