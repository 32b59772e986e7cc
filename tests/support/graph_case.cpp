#include "support/graph_case.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <torch/csrc/autograd/autograd.h>

#include <random>

#include "support/accuracy.h"
#include "support/device.h"
#include "support/layout.h"

namespace attnops::test {
namespace {

at::Tensor named(const Results& inputs, const std::string& name) {
  return inputs.contains(name) ? inputs.at(name) : at::Tensor();
}

Results in_dtype(Results tensors, at::ScalarType dtype) {
  for (auto& [name, tensor] : tensors) {
    tensor = tensor.is_floating_point() ? tensor.to(dtype) : tensor;
  }
  return tensors;
}

/// (E, H), from a graph with other ends and values, where each edge has a query to itself.
at::Tensor kept_edges(const GraphCase& c) {
  const at::Tensor ones = at::ones({c.edges, c.heads, 1}, at::kDouble);
  const at::Tensor numbers = at::arange(c.edges);
  return GraphCase{.dropout_p = c.dropout_p, .seed = c.seed}
      .run({{"query", ones},
            {"key", ones},
            {"value", ones},
            {"edge_index", at::stack({numbers * 0, numbers.flip(0)})}})
      .flip(0)
      .squeeze(2)
      .ne(0);
}

}  // namespace

Results GraphCase::make() const {
  at::Generator generator = at::detail::createCPUGenerator(seed);
  const auto normal = [&](at::IntArrayRef sizes, bool is_parameter = false) {
    const at::Tensor values = at::randn(sizes, generator, at::kDouble);
    return with_layout(values.to(is_parameter && float32_parameters ? at::kFloat : dtype), layout);
  };
  const auto ends = [&](int64_t nodes) {
    return at::randint(std::max<int64_t>(nodes, 1), {edges}, generator, at::kLong)
        .masked_fill(at::rand({edges}, generator) < hub_share, nodes / 2);
  };
  const at::Tensor targets = ends(queries);
  const at::Tensor index = at::stack({ends(keys), is_sorted ? targets.msort() : targets});
  Results inputs{
      {"query", normal({queries, heads, dim})},
      {"key", normal({keys, key_heads, dim})},
      {"edge_index", int32_edges ? index.t().to(at::kInt).contiguous().t() : index},
      {"cotangent", normal(is_weights ? Sizes{edges, heads} : Sizes{queries, heads, value_dim})}};
  if (!is_weights) {
    inputs["value"] = normal({keys, value_heads, value_dim});
  }
  if (has_edge_key) {
    inputs["edge_key"] = normal({edges, key_heads, dim});
  }
  if (has_edge_value && !is_weights) {
    inputs["edge_value"] = normal({edges, value_heads, value_dim});
  }
  if (bias_heads > 0) {
    const at::Tensor is_hidden = at::rand({edges, bias_heads}, generator) < 0.2;
    inputs["edge_bias"] =
        with_layout(normal({edges, bias_heads}, true).masked_fill(is_hidden, -kInfinity), layout);
  }
  if (score == "additive" || score == "leaky") {
    const at::Tensor weight = normal(shares_score_weight ? Sizes{dim} : Sizes{heads, dim}, true);
    inputs["score_weight"] = with_layout(weight / std::sqrt(dim + 1), layout);
  }
  return inputs;
}

at::Tensor GraphCase::run(const Results& inputs) const {
  const auto sent = [&](const std::string& argument) {
    return inputs.contains(argument) ? copy_to(tested_device, inputs.at(argument)) : at::Tensor();
  };
  const auto options = GraphOptions()
                           .edge_bias(sent("edge_bias"))
                           .edge_key(sent("edge_key"))
                           .edge_value(sent("edge_value"))
                           .dropout_p(is_weights ? 0 : dropout_p)
                           .scale(scale)
                           .enable_gqa(key_heads > 1 || value_heads > 1)
                           .score(score)
                           .score_weight(sent("score_weight"))
                           .softcap(softcap)
                           .negative_slope(negative_slope);
  at::manual_seed(seed);
  return copy_to(at::kCPU, is_weights ? graph_attention_weights(sent("query"), sent("key"),
                                                                sent("edge_index"), options)
                                      : graph_attention(sent("query"), sent("key"), sent("value"),
                                                        sent("edge_index"), options));
}

/// With `signs`, each weight gets a random sign and nothing cancels, which shows the terms' size.
at::Tensor GraphCase::formula(const Results& inputs, uint64_t signs) const {
  const at::Tensor sources = inputs.at("edge_index")[0].to(at::kLong);
  const at::Tensor targets = inputs.at("edge_index")[1].to(at::kLong);
  const auto gather = [&](const std::string& argument) {
    at::Tensor rows = inputs.at(argument).index({sources});
    rows = inputs.contains("edge_" + argument) ? rows + inputs.at("edge_" + argument) : rows;
    return heads == 0 ? rows : rows.repeat_interleave(heads / rows.size(1), 1);
  };
  const at::Tensor query = inputs.at("query").index({targets});
  const at::Tensor key = gather("key");
  const double root = std::sqrt(std::max<int64_t>(dim, 1));
  at::Tensor logits = (query * key).sum(2) * scale.value_or(score == "dot" ? 1 / root : root);
  if (score == "cosine") {
    for (const at::Tensor& rows : {query, key}) {
      logits = logits / (signs > 0 ? rows.detach() : rows).norm(2, 2).clamp_min(1e-12);
    }
  } else if (score != "dot") {
    const at::Tensor both = query + key;
    const at::Tensor terms =
        score == "additive" ? both.tanh() : at::where(both > 0, both, both * negative_slope);
    logits = (terms * inputs.at("score_weight")).sum(2) * scale.value_or(1);
  }
  logits = softcap ? (logits / *softcap).tanh() * *softcap : logits;
  const at::Tensor bias = named(inputs, "edge_bias");
  logits = bias.defined() ? logits + bias : logits;

  const at::Tensor none = at::zeros({queries, heads}, logits.scalar_type());
  const at::Tensor largest =
      (none - 1e30)
          .scatter_reduce(0, targets.unsqueeze(1).expand_as(logits), logits.detach(), "amax");
  const at::Tensor terms = (logits - largest.index({targets})).exp();
  const at::Tensor sums = none.index_add(0, targets, signs > 0 ? terms.detach() : terms);
  at::Tensor weights = terms / (sums + (sums == 0)).index({targets});
  if (signs > 0) {
    weights =
        weights * (at::randint(2, weights.sizes(), at::detail::createCPUGenerator(signs)) * 2 - 1);
  }
  if (is_weights) {
    return weights;
  }
  if (dropout_p > 0) {
    weights = weights * kept_edges(*this) * (dropout_p < 1 ? 1 / (1 - dropout_p) : 0);
  }
  return at::zeros({queries, heads, value_dim}, weights.scalar_type())
      .index_add(0, targets, weights.unsqueeze(2) * gather("value"));
}

Results GraphCase::evaluate(Results inputs,
                            const std::function<at::Tensor(const Results&)>& forward) const {
  std::vector<std::string> names;
  std::vector<at::Tensor> leaves;
  int bit = 0;
  for (auto& [argument, tensor] : inputs) {
    if (tensor.is_floating_point() && argument != "cotangent" && (frozen >> bit++ & 1) == 0) {
      names.push_back("grad " + argument);
      leaves.push_back(tensor = tensor.detach().requires_grad_());
    }
  }
  const at::Tensor out = forward(inputs);
  Results results{{"output", out.detach()}};
  if (!leaves.empty()) {
    const auto gradients = torch::autograd::grad({out}, leaves, {inputs.at("cotangent")});
    for (size_t n = 0; n < names.size(); ++n) {
      results[names[n]] = gradients[n];
    }
  }
  return results;
}

// The plain formula runs in float32 for every dtype. In 16 bits its sums would allow almost any
// error, and for float64 its error is scaled down by the ratio of the two eps.
testing::AssertionResult GraphCase::is_accurate(const Results& inputs) const {
  const ThreadCount thread_count(threads);
  const auto by_formula = [&](const Results& given, uint64_t signs = 0) {
    return evaluate(given, [&](const Results& leaves) { return formula(leaves, signs); });
  };
  const auto by_library = [&] {
    return evaluate(inputs, [&](const Results& leaves) { return run(leaves); });
  };
  const Results actual = by_library();
  const Results wide = in_dtype(inputs, at::kDouble);
  const Results exact = by_formula(wide);
  Results plain = by_formula(in_dtype(inputs, at::kFloat));
  for (auto& [result, rough] : plain) {
    const at::Tensor& right = exact.at(result);
    rough = (dtype == at::kDouble ? right.add(rough - right, 0x1p-29) : rough)
                .to(result == "output" ? dtype : inputs.at(result.substr(5)).scalar_type());
  }
  testing::AssertionResult verdict = obeys_accuracy_rule(actual, exact, plain, dtype);
  if (!verdict) {
    TermSizes terms;
    for (const uint64_t signs : {1, 2, 3}) {
      for (const auto& [result, sums] : by_formula(wide, signs)) {
        terms[result] =
            std::max(terms[result], sums.numel() == 0 ? 0 : sums.abs().max().item<double>());
      }
    }
    verdict = obeys_accuracy_rule(actual, exact, plain, dtype, terms);
  }
  verdict = verdict ? has_same_bits(actual, by_library()) : verdict;
  return verdict << "\nin " << *this;
}

GraphCase random_graph_case(uint64_t seed) {
  std::mt19937_64 engine(seed);
  const auto one_of = [&]<class Value>(std::initializer_list<Value> values) {
    return values.begin()[engine() % values.size()];
  };
  const auto one_in = [&](uint64_t count) { return engine() % count == 0; };
  GraphCase c{.name = c10::str("seed_", seed), .dtype = kAllDtypes.at(seed % 4), .seed = seed};
  c.queries = one_of({1, 2, 7, 30});
  c.keys = one_in(2) ? c.queries : one_of({1, 3, 12});
  c.edges = one_of({0, 1, 5, 20, 40, 70, 300});
  c.heads = one_of({1, 2, 4, 6, 8, c.edges > 70 ? 3 : 18});
  const auto source_heads = [&] {
    return one_of({c.heads, c.heads, c.heads, std::gcd(c.heads, 2), int64_t{1}});
  };
  c.key_heads = source_heads();
  c.value_heads = source_heads();
  c.dim = one_of({1, 1, 3, 8, 16, 33});
  c.value_dim = one_in(2) ? c.dim : one_of({1, 7, 16, 48});
  c.hub_share = one_of({0.0, 0.0, 0.6});
  c.is_sorted = one_in(4);
  c.is_weights = one_in(5);
  c.score = one_of({"dot", "cosine", "additive", "leaky"});
  c.bias_heads = one_of({int64_t{0}, int64_t{0}, int64_t{1}, c.heads});
  c.has_edge_key = one_in(3);
  c.has_edge_value = one_in(3);
  c.dropout_p = one_in(3) ? one_of({0.1, 0.5, 0.6, 1.0}) : 0;
  c.scale = one_in(3) ? std::optional(one_of({0.3, -0.5, 0.0})) : std::nullopt;
  c.softcap = one_in(4) ? std::optional(one_of({0.5, 5.0})) : std::nullopt;
  c.negative_slope = c.score == "leaky" ? one_of({0.2, 0.0, -0.5, 1.5}) : 0.2;
  c.shares_score_weight = one_in(3);
  c.float32_parameters = one_in(3);
  c.int32_edges = one_in(3);
  c.layout = one_in(2) ? Layout::contiguous
                       : one_of({Layout::heads_inside, Layout::transposed, Layout::padded_rows,
                                 Layout::strided, Layout::unaligned});
  c.frozen = one_in(3) ? engine() % 128 : 0;
  c.threads = one_of({1, 2, 5});
  return c;
}

std::ostream& operator<<(std::ostream& out, const GraphCase& c) {
  return out << c.name << ": " << c.dtype << ' ' << c.score << (c.is_weights ? " weights" : "")
             << ", N M E " << at::IntArrayRef({c.queries, c.keys, c.edges}) << ", heads "
             << at::IntArrayRef({c.heads, c.key_heads, c.value_heads}) << ", depths "
             << at::IntArrayRef({c.dim, c.value_dim}) << ", " << name_of(c.layout);
}

}  // namespace attnops::test
