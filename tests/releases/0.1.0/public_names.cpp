// A program written against release 0.1.0, which uses each of its public C++ names. Every later
// release must compile and pass it as it stands. It takes a folder for scratch files.
#include <attnops/attention.h>
#include <attnops/distributed.h>
#include <attnops/export.h>
#include <attnops/nn/cache.h>
#include <attnops/nn/decoder.h>
#include <attnops/nn/decoder_layer.h>
#include <attnops/nn/encoder.h>
#include <attnops/nn/encoder_decoder.h>
#include <attnops/nn/encoder_layer.h>
#include <attnops/nn/layer_options.h>
#include <attnops/nn/masks.h>
#include <attnops/nn/multihead_attention.h>
#include <attnops/nn/position_embedding.h>
#include <attnops/nn/positions.h>
#include <attnops/nn/recurrent_encoder_decoder.h>
#include <attnops/nn/search.h>
#include <attnops/nn/state_dict.h>
#include <attnops/options.h>
#include <attnops/torchscript.h>
#include <torch/serialize.h>

#include <fstream>
#include <iostream>
#include <string>

namespace {

namespace nn = attnops::nn;
using at::Tensor;

void expect_close(const Tensor& actual, const Tensor& expected, const char* what) {
  TORCH_CHECK(actual.sizes() == expected.sizes() && actual.allclose(expected, 1e-4, 1e-5), what);
}

template <class Action>
void expect_error(const Action& action, const char* what) {
  try {
    action();
  } catch (const c10::Error&) {
    return;
  }
  TORCH_CHECK(false, "no error from ", what);
}

/// What every module has, as a holder and as its Impl.
template <class Impl, class Holder>
void use_module_protocol(const Holder& module) {
  Impl copy(module->options);
  TORCH_CHECK(copy.parameters().size() == module->parameters().size());
  TORCH_CHECK(std::dynamic_pointer_cast<Impl>(module->clone()) != nullptr);
  std::ostringstream text;
  module->pretty_print(text);
  TORCH_CHECK(!text.str().empty());
  module.ptr()->eval();
}

void use_operators() {
  const Tensor q = at::randn({2, 4, 5, 8});
  const Tensor k = at::randn({2, 4, 6, 8});
  const Tensor v = at::randn({2, 4, 6, 3});
  const Tensor weights = (q.matmul(k.mT()) / std::sqrt(8.0)).softmax(-1);
  expect_close(attnops::attention(q, k, v), weights.matmul(v), "attention");
  expect_close(attnops::attention_weights(q, k), weights, "attention_weights");
  expect_close(attnops::attention_weights(q, k, {}, true), weights.mean(1), "average_heads");

  const auto [first, first_lse] =
      attnops::attention_with_lse(q, k.slice(2, 0, 2), v.slice(2, 0, 2));
  const auto [rest, rest_lse] = attnops::attention_with_lse(q, k.slice(2, 2), v.slice(2, 2), {});
  const auto [merged, lse] = attnops::merge_attention({first, rest}, {first_lse, rest_lse});
  expect_close(merged, weights.matmul(v), "merge_attention");
  expect_close(lse, (q.matmul(k.mT()) / std::sqrt(8.0)).logsumexp(-1), "lse");

  const auto tokens = [](const Tensor& x) { return x.transpose(1, 2).flatten(0, 1); };
  expect_close(attnops::attention_packed(tokens(q), tokens(k), tokens(v), at::tensor({0, 5, 10}),
                                         at::tensor({0, 6, 12}), 5, 6, attnops::AttentionOptions()),
               tokens(weights.matmul(v)), "attention_packed");

  const attnops::AttentionOptions every = attnops::AttentionOptions()
                                              .attn_mask(at::randn({5, 6}))
                                              .dropout_p(0.0)
                                              .is_causal(true)
                                              .scale(0.5)
                                              .enable_gqa(true)
                                              .score("additive")
                                              .score_weight(at::randn({8}))
                                              .softcap(3.0)
                                              .window_left(3)
                                              .window_right(std::nullopt)
                                              .align_end(true)
                                              .relative_bias(at::randn({4, 5}))
                                              .alibi_slopes(at::rand({4}))
                                              .query_offset(-1)
                                              .query_lengths(at::tensor({5, 3}))
                                              .key_lengths(at::tensor({4, 6}));
  TORCH_CHECK(every.score() == "additive" && every.window_left() == 3);
  expect_close(attnops::attention(q, k, v, every),
               attnops::attention_weights(q, k, every).matmul(v), "every option");
  TORCH_CHECK(attnops::build_info().starts_with("attnops "));
}

void use_ring() {
  namespace ring = attnops::distributed;
  TORCH_CHECK(ring::slice_positions(4, 1, 2).equal(at::tensor({2, 3}, at::kLong)));
  TORCH_CHECK(
      ring::slice_positions(4, 0, 2, ring::Layout::kZigzag).equal(at::tensor({0, 3}, at::kLong)));
  const Tensor x = at::zeros({1, 1, 2, 2});
  const c10::intrusive_ptr<c10d::ProcessGroup> none;
  expect_error([&] { ring::ring_attention(x, x, x, none); }, "a null group");
  expect_error([&] { ring::ring_attention(x, x, x, none, {}, ring::Layout::kContiguous); },
               "a null group");
}

void use_positions() {
  const Tensor x = at::randn({2, 5, 8});
  for (const auto kind : {nn::AbsolutePositions::kNone, nn::AbsolutePositions::kSinusoidal,
                          nn::AbsolutePositions::kLearned}) {
    nn::PositionEmbedding positions(
        nn::PositionEmbeddingOptions(kind, 4).kind(kind).embed_dim(8).max_length(9));
    use_module_protocol<nn::PositionEmbeddingImpl>(positions);
    expect_close(positions(x.slice(1, 2), 2), positions->forward(x).slice(1, 2), "offset");
    TORCH_CHECK(nn::PositionEmbedding(kind, 8)(x).sizes() == x.sizes());
  }
  for (const auto kind : {nn::RelativePositions::kNone, nn::RelativePositions::kRotary,
                          nn::RelativePositions::kClipped, nn::RelativePositions::kBuckets,
                          nn::RelativePositions::kAlibi}) {
    const auto positions = nn::RelativePositionOptions()
                               .kind(kind)
                               .rotary_base(100.0)
                               .max_distance(16)
                               .num_buckets(8)
                               .bidirectional(false);
    nn::MultiheadAttention module(nn::MultiheadAttentionOptions(8, 2).positions(positions));
    nn::KeyValueCache cache = module->make_cache(2, 5);
    expect_close(module->extend(x, cache), module(x, x, x, nn::AttentionMasks().is_causal(true)),
                 "extend");
    cache.reorder(at::tensor({0, 1}));
    TORCH_CHECK(cache.length == 5 && cache.keys.sizes() == cache.values.sizes());
  }
}

void use_multihead_attention() {
  const Tensor x = at::randn({2, 5, 8});
  const Tensor k = at::randn({2, 6, 3});
  const Tensor v = at::randn({2, 6, 7});
  nn::MultiheadAttention module(nn::MultiheadAttentionOptions(1, 1)
                                    .embed_dim(8)
                                    .num_heads(4)
                                    .num_kv_heads(2)
                                    .head_dim(6)
                                    .kdim(3)
                                    .vdim(7)
                                    .bias(false)
                                    .dropout(0.1)
                                    .score("cosine")
                                    .scale(2.0)
                                    .window_left(std::nullopt)
                                    .window_right(std::nullopt)
                                    .positions(nn::RelativePositions::kNone));
  use_module_protocol<nn::MultiheadAttentionImpl>(module);
  const Tensor lengths = at::tensor({6, 4});
  const Tensor is_real = at::ones({2, 6}, at::kBool);
  const auto masks = nn::AttentionMasks()
                         .query_lengths(at::tensor({5, 5}))
                         .key_lengths(lengths)
                         .key_mask(is_real)
                         .attn_mask(at::zeros({5, 6}))
                         .is_causal(false);
  const nn::Attended whole = module->forward_with_weights(x, k, v, masks);
  expect_close(module->forward(x, k, v, masks), whole.output, "forward");
  expect_close(module->forward_with_weights(x, k, v, masks, false).weights.mean(1), whole.weights,
               "weights");

  const nn::ProjectedMemory memory = module->project_memory(k, v, lengths, is_real);
  TORCH_CHECK(memory.keys.sizes() == memory.values.sizes() && memory.lengths.equal(lengths) &&
              memory.mask.equal(is_real));
  expect_close(module->attend(x, memory, true).weights, whole.weights, "attend");
  expect_close(module->attend(x, module->project_memory(k, v)).output, module(x, k, v), "attend");

  const nn::Packing queries{at::tensor({0, 5, 10}), 5};
  const nn::Packing keys{.cumulative_lengths = at::tensor({0, 6, 12}), .max_length = 6};
  expect_close(module->forward_packed(x.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), queries,
                                      keys, false),
               module(x, k, v).flatten(0, 1), "forward_packed");
  TORCH_CHECK(nn::MultiheadAttention(8, 2)(x, x, x).sizes() == x.sizes());
}

nn::LayerOptions every_layer_option(nn::Normalization norm, nn::Activation activation) {
  return nn::LayerOptions(1, 1)
      .embed_dim(8)
      .num_heads(2)
      .dim_feedforward(12)
      .dropout(0.1)
      .norm_first(true)
      .norm(norm)
      .norm_eps(1e-6)
      .activation(activation)
      .gated(true)
      .bias(false)
      .num_kv_heads(1)
      .head_dim(6)
      .score("dot")
      .scale(0.3)
      .window_left(4)
      .window_right(2)
      .positions(nn::RelativePositions::kRotary);
}

void use_layers(const nn::LayerOptions& layer) {
  const Tensor source = at::randn({2, 6, 8});
  const Tensor target = at::randn({2, 5, 8});
  const auto masks = nn::SequenceMasks()
                         .source_lengths(at::tensor({6, 4}))
                         .source_mask(at::ones({2, 6}, at::kBool))
                         .target_lengths(at::tensor({5, 5}))
                         .target_mask(at::ones({2, 5}, at::kBool));
  const auto stack = nn::StackOptions(layer, 1).layer(layer).num_layers(2).final_norm(false);

  nn::EncoderLayer encoder_layer(layer);
  nn::Encoder encoder(stack);
  use_module_protocol<nn::EncoderLayerImpl>(encoder_layer);
  use_module_protocol<nn::EncoderImpl>(encoder);
  expect_close(encoder_layer->forward(source, masks)[0], encoder_layer(source)[0], "EncoderLayer");
  expect_close(encoder->forward(source, masks)[0], encoder(source)[0], "Encoder");

  nn::DecoderLayer decoder_layer(layer);
  use_module_protocol<nn::DecoderLayerImpl>(decoder_layer);
  nn::DecoderLayerCache layer_cache = decoder_layer->make_cache(source, 5, masks, 1);
  expect_close(decoder_layer->step(target, layer_cache, true).output,
               decoder_layer->forward(target, source, masks), "DecoderLayer");
  TORCH_CHECK(layer_cache.past.length == 5 && layer_cache.memory.keys.size(2) == 6);

  nn::Decoder decoder(stack);
  use_module_protocol<nn::DecoderImpl>(decoder);
  nn::DecoderCache cache = decoder->make_cache(source, 5);
  expect_close(decoder->step(target, cache).output, decoder(target, source), "Decoder");
  cache.reorder(at::tensor({0, 1}));
  TORCH_CHECK(cache.layers.size() == 2);
}

template <class Model>
void use_search_and_export(Model model, const Tensor& source, const Tensor& target) {
  const auto search = nn::SearchOptions(1, std::nullopt, 1)
                          .start_token(0)
                          .end_token(1)
                          .max_length(4)
                          .beam_size(2)
                          .length_penalty(0.5)
                          .with_alignment(true);
  const nn::Generated best = model->generate(source, search, nn::SequenceMasks());
  TORCH_CHECK(best.tokens.equal(model->generate(source, search).tokens));
  TORCH_CHECK(best.lengths.sizes() == best.scores.sizes() && best.alignment.size(2) == 6);

  torch::jit::Module script = attnops::to_torchscript(model);
  expect_close(script.forward({source, target}).toTensor(), model->forward(source, target),
               "to_torchscript");
}

void use_models(const std::string& folder) {
  const Tensor source = at::randint(9, {2, 6}, at::kLong);
  const Tensor target = at::randint(9, {2, 5}, at::kLong);
  const nn::LayerOptions layer(8, 2);
  nn::EncoderDecoder model(nn::EncoderDecoderOptions(1, 1, layer)
                               .source_vocab_size(9)
                               .target_vocab_size(9)
                               .layer(nn::LayerOptions(layer).dim_feedforward(12))
                               .num_encoder_layers(1)
                               .num_decoder_layers(2)
                               .positions(nn::AbsolutePositions::kLearned)
                               .max_length(16)
                               .share_embeddings(true)
                               .tie_output(true)
                               .scale_embeddings(false));
  use_module_protocol<nn::EncoderDecoderImpl>(model);
  const nn::SequenceMasks masks;
  const Tensor logits = model(source, target, masks);
  expect_close(model->decode(target, model->encode(source, masks), masks), logits, "halves");
  nn::DecoderCache cache = model->make_cache(source, 5, masks, 1);
  expect_close(model->step(target, cache, false).output, logits, "EncoderDecoder");
  TORCH_CHECK(model->encoder->options.num_layers() == 1 &&
              model->decoder->options.num_layers() == 2);
  use_search_and_export(model, source, target);

  nn::RecurrentEncoderDecoder recurrent(nn::RecurrentEncoderDecoderOptions(1, 1, 2)
                                            .source_vocab_size(9)
                                            .target_vocab_size(9)
                                            .hidden_size(8)
                                            .embed_dim(6)
                                            .score("dot")
                                            .num_heads(2)
                                            .dropout(0.1));
  use_module_protocol<nn::RecurrentEncoderDecoderImpl>(recurrent);
  nn::RecurrentCache state = recurrent->make_cache(source, masks, 1);
  expect_close(recurrent->step(target, state, true).output, recurrent(source, target, masks),
               "RecurrentEncoderDecoder");
  state.reorder(at::tensor({0, 1}));
  TORCH_CHECK(state.state.sizes() == state.summary.sizes() && state.memory.keys.defined());
  use_search_and_export(recurrent, source, target);

  c10::Dict<std::string, Tensor> saved;
  for (const auto& parameter : model->named_parameters()) {
    saved.insert("model." + parameter.key(), parameter->detach());
  }
  const std::vector<char> bytes = torch::pickle_save(saved);
  std::ofstream(folder + "/weights.pt", std::ios::binary).write(bytes.data(), std::ssize(bytes));
  const nn::StateDict weights = nn::read_state_dict(folder + "/weights.pt");
  nn::EncoderDecoder loaded(model->options);
  expect_error([&] { nn::load_state_dict(*loaded, weights); }, "a missing prefix");
  nn::load_state_dict(*loaded, weights, "model.");
  loaded->eval();
  expect_close(loaded(source, target), logits, "load_state_dict");
}

}  // namespace

int main(int argc, char** argv) {
  at::manual_seed(0);
  use_operators();
  use_ring();
  use_positions();
  use_multihead_attention();
  use_layers(every_layer_option(nn::Normalization::kLayerNorm, nn::Activation::kRelu));
  for (const auto activation :
       {nn::Activation::kGelu, nn::Activation::kGeluTanh, nn::Activation::kSilu}) {
    use_layers(every_layer_option(nn::Normalization::kRmsNorm, activation));
  }
  use_models(argv[argc - 1]);
  std::cout << "Every public name of 0.1.0 works\n";
}
