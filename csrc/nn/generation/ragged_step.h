#pragma once

#include <optional>

#include "attnops/nn/positions.h"
#include "nn/generation/ragged_rows.h"

namespace attnops::nn::detail {

/// The M positions that an input adds to a cache's N rows. They lie end to end, so that no layer
/// works on padding.
class NewPositions {
 public:
  /// `input` is (N, T, ...), and `lengths`, if defined, count each row's real positions.
  NewPositions(const Checks& checks, const RaggedCache& cache, Argument input,
               const at::Tensor& lengths);

  /// (N, T, ...) -> (M, ...), and back with zeros for the padding. Undefined stays undefined.
  at::Tensor pack(const at::Tensor& padded) const;
  at::Tensor pad(const at::Tensor& packed) const;
  /// (M, ...) -> (N, ...). Every row has a new position.
  at::Tensor last_of_each_row(const at::Tensor& packed) const;

  Indices counts;        // for each row
  at::Tensor positions;  // (M), within their rows
  int64_t longest = 0;   // row, with its new positions

 protected:
  Indices slots_, places_;  // for each new position

 private:
  int64_t width_;    // T
  at::Tensor real_;  // (M), within the N x T. Undefined if there is no padding
};

/// One pass of a module over them. What the cache's rows hold does not change until commit().
class RaggedStep : public NewPositions {
 public:
  RaggedStep(const Checks& checks, RaggedCache& cache, Argument input, const at::Tensor& lengths);

  /// Whoever runs the layers calls this first. `memories` of them attend to the sources.
  void expect_layers(size_t layers, size_t memories);
  const RaggedRows& cache() const { return cache_; }

  /// (N, T) -> (M), once each is known to be a row of `table`. The cache will remember them.
  at::Tensor take_tokens(Argument tokens, const at::Tensor& table);

  /// The new positions by the slots of their rows, and by their rows' sources.
  const Placement& by_slot();
  const Placement& by_source();

  /// Turns heads (M, H, D) in place by their positions.
  void rotate(const at::Tensor& heads, const RelativePositionOptions& options);
  /// Writes heads (M, heads, D) after what their rows hold, and gives that layer's buffer.
  const at::Tensor& store(size_t layer, const at::Tensor& heads);
  /// A layer's buffer, once it is known to hold the like of `heads`. The cache is not blank.
  const at::Tensor& stored(size_t layer, const at::Tensor& heads) const;
  void commit();

  /// (slots): each row's length with its new positions, and 0 for a slot that has no row.
  at::Tensor slot_lengths;

 private:
  const Checks& checks_;
  RaggedRows& cache_;
  Indices tokens_;  // (M)
  std::optional<Placement> by_slot_, by_source_;
  RelativePositionOptions rotary_;     // of these two
  at::Tensor cosines_, signed_sines_;  // (M, 1, 1 or 2, D / 2)
};

/// A module's `step` on features (N, T, E). run(step, x) works on their (M, E) real positions.
template <typename Run>
Attended step_on_features(const Checks& checks, Argument input, RaggedCache& cache,
                          const at::Tensor& lengths, const Run& run) {
  const at::NoGradGuard no_grad;
  RaggedStep step(checks, cache, input, lengths);
  const Attended packed = run(step, step.pack(input.tensor));
  Attended result{step.pad(packed.output), step.pad(packed.weights)};
  step.commit();
  return result;
}

}  // namespace attnops::nn::detail
