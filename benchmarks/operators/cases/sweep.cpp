#include "operators/cases/sweep.h"

#include <cmath>
#include <random>

namespace attnops::bench {
namespace {

/// The standard fixes an engine's numbers, but not a distribution's.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  bool chance(double probability) { return uniform() < probability; }

  int64_t size_up_to(double most) { return static_cast<int64_t>(std::pow(most + 1, uniform())); }

  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[engine_() % values.size()];
  }

 private:
  double uniform() { return std::ldexp(static_cast<double>(engine_() >> 11), -53); }

  std::mt19937_64 engine_;
};

/// Small enough that a call takes milliseconds at most. The other groups have the large ones.
Shape draw_shape(Dice& dice) {
  constexpr int64_t kMostProducts = 200'000'000;
  constexpr int64_t kMostElements = 4'000'000;
  for (;;) {
    Shape shape{};
    shape.batch = dice.size_up_to(32);
    shape.heads = dice.pick({1, 2, 3, 4, 6, 8, 12, 16, 32});
    shape.queries = dice.chance(0.2) ? 1 : dice.size_up_to(1024);
    shape.keys = shape.queries > 1 && dice.chance(0.4) ? shape.queries : dice.size_up_to(4096);
    shape.head_size = dice.chance(0.2) ? dice.size_up_to(512)
                                       : dice.pick({16, 32, 40, 64, 64, 64, 80, 96, 128, 128, 256});
    const int64_t heads = shape.batch * shape.heads;
    if (heads * shape.queries * shape.keys * (shape.head_size + 16) <= kMostProducts &&
        heads * (shape.queries + shape.keys) * shape.head_size <= kMostElements) {
      return shape;
    }
  }
}

Case draw_case(Dice& dice, int number) {
  Case drawn{"draw-" + std::to_string(number), {draw_shape(dice)}};
  Problem& problem = drawn.problem;
  if (dice.chance(0.4)) {
    problem.mask = dice.pick({Mask::Padding, Mask::Random, Mask::BlockDiagonal, Mask::Learned,
                              Mask::Bias, Mask::TransposedBias, Mask::Rows, Mask::PerSample});
  } else {
    problem.causal = problem.shape.queries > 1 && dice.chance(0.35);
  }
  if (const int64_t group = dice.pick({2, 4, 8});
      dice.chance(0.2) && problem.shape.heads % group == 0) {
    problem.key_heads = problem.shape.heads / group;
  }
  drawn.only_dtype =
      dice.pick({Dtype::Float32, Dtype::Float32, Dtype::BFloat16, Dtype::Float16, Dtype::Float64});
  drawn.only_mode = dice.pick({Mode::Forward, Mode::Train});
  drawn.only_layout = dice.pick(
      {Layout::Bhld, Layout::Bhld, Layout::Blhd, Layout::Lbhd, Layout::Bhds, Layout::Sliced});
  return drawn;
}

}  // namespace

std::vector<Case> draw_sweep(int count, uint64_t seed) {
  Dice dice(seed);
  std::vector<Case> cases;
  cases.reserve(count);
  for (int number = 0; number < count; ++number) {
    cases.push_back(draw_case(dice, number));
  }
  return cases;
}

}  // namespace attnops::bench
