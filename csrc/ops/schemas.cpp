#include "ops/schemas.h"

#include <fmt/format.h>
#include <torch/library.h>

#include <span>

#include "ops/boxing.h"

namespace attnops::ops {
namespace {

// The released arguments. This text only ever grows at its end.

constexpr std::string_view kScoreOptions =
    "float? scale=None, bool enable_gqa=False, str score=\"dot\", Tensor? score_weight=None, "
    "float? softcap=None, int? window_left=None, int? window_right=None, bool align_end=False, "
    "Tensor? relative_bias=None, Tensor? alibi_slopes=None";

constexpr std::string_view kPaddedOptions =
    "SymInt query_offset=0, Tensor? query_lengths=None, Tensor? key_lengths=None";

constexpr std::string_view kPrivateArguments =
    "str op, Tensor? query, Tensor? key, Tensor? value, Tensor? attn_mask, Tensor? score_weight, "
    "Tensor? relative_bias, Tensor? alibi_slopes, Tensor? query_lengths, Tensor? key_lengths, "
    "Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, Tensor? seed, float dropout_p, bool is_causal, "
    "float? scale, bool enable_gqa, str score, float? softcap, int? window_left, "
    "int? window_right, bool align_end, SymInt query_offset, SymInt max_seqlen_q, "
    "SymInt max_seqlen_k, bool average_heads";

constexpr std::string_view kPrivateGridArguments =
    "int[]? neighborhood=None, Tensor? key_mask=None";

constexpr std::string_view kNeighborhoodArguments =
    "Tensor query, Tensor key, Tensor value, int[] kernel_size, *, str window=\"slide\", "
    "int[]? stride=None, int[]? dilation=None, int[]? shift=None, bool[]? is_causal=None, "
    "Tensor? relative_bias=None, Tensor? key_mask=None, float dropout_p=0.0, float? scale=None, "
    "bool enable_gqa=False, str score=\"dot\", Tensor? score_weight=None, float? softcap=None";

std::string attention_arguments() {
  return fmt::format(
      "Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
      "bool is_causal=False, *, {}, {}",
      kScoreOptions, kPaddedOptions);
}

static_assert(std::ranges::equal(std::span(kDifferentiable).first<kListedGradients>(),
                                 std::array{&Call::query, &Call::key, &Call::value,
                                            &Call::attn_mask, &Call::score_weight,
                                            &Call::relative_bias}),
              "stored programs count on this order of `wanted`");

/// "float? softcap=None"
template <class Field>
std::string argument_text(std::string_view name, const Field& initial) {
  using Boxed = std::conditional_t<std::is_same_v<Field, at::Tensor>, std::optional<Field>, Field>;
  const c10::Argument argument(std::string(name), c10::getFakeTypePtr<Boxed>(),
                               c10::getTypePtr<Boxed>(), std::nullopt, boxed(initial));
  return c10::str(argument);
}

/// `released`, followed by the options of `takers` that it lacks.
std::string with_later_options(std::string released, Takers takers,
                               bool has_gradient_flags = false) {
  const c10::FunctionSchema known = torch::schema(fmt::format("f({}) -> ()", released).c_str());
  const auto append = [&](std::string_view name, const auto& initial) {
    if (!known.argumentIndexWithName(name)) {
      released += ", " + argument_text(name, initial);
    }
  };
  const Call defaults;
  size_t gradients = gradient_index(&Call::attn_mask);
  for_each_option([&](const Declaration& declared, auto member) {
    if ((declared.takers & takers) != 0) {
      append(declared.name, defaults.*member);
    }
    if (declared.has_gradient() && gradients++ >= kListedGradients && has_gradient_flags) {
      append(gradient_flag(declared), false);
    }
  });
  return released;
}

}  // namespace

std::string attention_schema() {
  return fmt::format("attention({}) -> Tensor",
                     with_later_options(attention_arguments(), kAttention));
}

std::string attention_with_lse_schema() {
  return fmt::format("attention_with_lse({}) -> (Tensor out, Tensor lse)",
                     with_later_options(attention_arguments(), kAttention));
}

std::string attention_weights_schema() {
  const std::string released = fmt::format(
      "Tensor query, Tensor key, Tensor? attn_mask=None, bool is_causal=False, *, {}, {}, "
      "bool average_heads=False",
      kScoreOptions, kPaddedOptions);
  return fmt::format("attention_weights({}) -> Tensor", with_later_options(released, kWeights));
}

std::string attention_packed_schema() {
  const std::string released = fmt::format(
      "Tensor query, Tensor key, Tensor value, Tensor cu_seqlens_q, Tensor cu_seqlens_k, "
      "SymInt max_seqlen_q, SymInt max_seqlen_k, float dropout_p=0.0, bool is_causal=False, *, {}",
      kScoreOptions);
  return fmt::format("attention_packed({}) -> Tensor", with_later_options(released, kPacked));
}

std::string neighborhood_schema() {
  return fmt::format("neighborhood_attention({}) -> Tensor",
                     with_later_options(std::string(kNeighborhoodArguments), kGrids));
}

std::string neighborhood_with_lse_schema() {
  return fmt::format("neighborhood_attention_with_lse({}) -> (Tensor out, Tensor lse)",
                     with_later_options(std::string(kNeighborhoodArguments), kGrids));
}

std::string ring_schema() {
  const std::string released = attention_arguments() + ", str group_name, bool zigzag";
  return fmt::format("_ring_attention({}) -> Tensor", with_later_options(released, kRing));
}

std::string forward_schema() {
  return fmt::format(
      "_attention({}) -> (Tensor out, Tensor lse, Tensor softmax)",
      with_later_options(fmt::format("{}, {}", kPrivateArguments, kPrivateGridArguments), kEvery));
}

// The list holds only the gradients that are wanted.
std::string backward_schema() {
  const std::string released = fmt::format(
      "{}, Tensor out, Tensor softmax, Tensor out_gradient, Tensor? lse_gradient, bool[6] wanted, "
      "bool is_part, {}",
      kPrivateArguments, kPrivateGridArguments);
  return fmt::format("_attention_backward({}) -> Tensor[]",
                     with_later_options(released, kEvery, /*has_gradient_flags=*/true));
}

std::string gradient_flag(const Declaration& input) {
  return fmt::format("wants_{}", input.name);
}

}  // namespace attnops::ops
