// A convolution is self-attention in which each head looks at one fixed neighbour (Cordonnier et
// al., "On the Relationship between Self-Attention and Convolutional Layers", 2020).
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/full.h>
#include <gtest/gtest.h>

#include "support/accuracy.h"

namespace attnops::test {
namespace {

constexpr int64_t kHeads = 9;

/// image (B, C, height, width), filters (O, C, 3, 3) -> (B, O, height, width), with zero padding.
at::Tensor convolve_by_attention(const at::Tensor& image, const at::Tensor& filters) {
  const at::Tensor padded = at::constant_pad_nd(image, {1, 1, 1, 1});
  const int64_t width = padded.size(3);
  const at::Tensor pixels = padded.flatten(2).mT().unsqueeze(1);  // (B, 1, pixels, C)

  // In row-major order a neighbour is always the same distance away, so one bias selects it. The
  // table reaches one step further, where it clamps all greater distances.
  const int64_t reach = width + 2;
  const at::Tensor bias = at::full({kHeads, 2 * reach + 1}, -1000.0, image.options());
  for (int64_t head = 0; head < kHeads; ++head) {
    bias[head][reach + (head / 3 - 1) * width + (head % 3 - 1)].zero_();
  }
  const at::Tensor blank = pixels.new_zeros({pixels.size(0), kHeads, pixels.size(2), 1});
  Call call;
  call.query = call.key = blank;
  call.value = pixels;
  call.options.relative_bias(bias);
  const at::Tensor neighbours = run_operator(call).output;

  const at::Tensor projection = filters.flatten(2).permute({2, 1, 0});  // (heads, C, O)
  const at::Tensor result = neighbours.matmul(projection).sum(1).mT().unflatten(2, {-1, width});
  return result.slice(2, 1, -1).slice(3, 1, -1);
}

TEST(Convolution, NineHeadsEqualConv2d) {
  for (const at::ScalarType dtype : {at::kDouble, at::kFloat}) {
    // The image and the filters travel as query and key, so that evaluate() differentiates them.
    Call call;
    call.query = make_call({.dtype = dtype, .query_axes = {2, 3}, .queries = 15, .dim = 17}).query;
    call.key = make_call({.dtype = dtype, .query_axes = {4, 3}, .keys = 3, .dim = 3}).key;
    call.grad_output =
        make_call({.dtype = dtype, .query_axes = {2, 4}, .queries = 15, .dim = 17}).grad_output;
    const Results by_attention = evaluate(call, [](const Call& inputs) {
      return Outputs{convolve_by_attention(inputs.query, inputs.key), {}};
    });
    const Results by_conv2d = evaluate(call, [](const Call& inputs) {
      return Outputs{at::conv2d(inputs.query, inputs.key, {}, 1, at::IntArrayRef{1, 1}), {}};
    });
    EXPECT_TRUE(is_close(by_attention, by_conv2d, dtype)) << dtype;
  }
}

}  // namespace
}  // namespace attnops::test
