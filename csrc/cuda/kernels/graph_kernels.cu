// Attention over edges, as passes that each take every edge alike or sum over each node's edges.
// Only a few numbers for each edge and head lie between two passes.
#include "cuda/kernels/graph_kernels.h"

#include "cuda/kernels/edge_terms.h"
#include "cuda/kernels/row_kernels.h"

namespace attnops::cuda {
namespace {

using core::EdgeScore;

enum class Product : uint8_t { Logit, ScoreAgain, WeightGradient };

/// A few lanes for each edge and head sum along its rows.
template <class T>
struct EdgeProducts : Edges<T> {
  static constexpr int kThreads = kEdgeThreads;
  static constexpr bool kNeedsAmpere = false;

  Product product;
  int lanes;

  ATTNOPS_DEVICE static void run(const EdgeProducts& job, int64_t block) {
    const core::GraphProblem& problem = job.problem;
    int64_t position = block * kThreads + thread_index();
    const int64_t lane = take_digit(position, job.lanes);
    const int64_t head = take_digit(position, problem.heads);
    const bool is_live = position < problem.edges;
    const EdgeHead e = is_live ? job.at(position, head) : EdgeHead{};
    const bool of_values = job.product == Product::WeightGradient;
    T sum = 0;
    T query_square = 0;
    T key_square = 0;
    for (int64_t column = lane; is_live && column < job.width(); column += job.lanes) {
      const T a = of_values ? job.out_gradient(e, column) : job.query(e, column);
      const T b = of_values ? job.value(e, column) : job.key(e, column);
      sum = !of_values && problem.has_score_weight()
                ? std::fma(job.score_weight(e, column), job.activate(a + b), sum)
                : std::fma(a, b, sum);
      query_square = std::fma(a, a, query_square);
      key_square = std::fma(b, b, key_square);
    }
    const bool is_cosine = !of_values && problem.score == EdgeScore::Cosine;
    for (int mask = 1; mask < job.lanes; mask *= 2) {
      sum += shuffle_xor(sum, mask);
      if (is_cosine) {
        query_square += shuffle_xor(query_square, mask);
        key_square += shuffle_xor(key_square, mask);
      }
    }
    if (is_live && lane == 0) {
      job.write_product(e, is_cosine ? job.cosine(e, sum, query_square, key_square) : sum);
    }
  }

  ATTNOPS_HOST_DEVICE int64_t width() const {
    return product == Product::WeightGradient ? this->problem.value_depth : this->problem.depth;
  }

  ATTNOPS_DEVICE T cosine(const EdgeHead& e, T dot, T query_square, T key_square) const {
    constexpr auto kLeast = static_cast<T>(core::kMinCosineNorm * core::kMinCosineNorm);
    const T both =
        1 / std::sqrt(std::fmax(query_square, kLeast)) / std::sqrt(std::fmax(key_square, kLeast));
    const T score = dot * both;
    if (this->cosines != nullptr) {
      store_global(this->cosines + e.index,
                   CosineTerms<T>{both, query_square > kLeast ? score / query_square : 0,
                                  key_square > kLeast ? score / key_square : 0});
    }
    return score;
  }

  ATTNOPS_DEVICE void write_product(const EdgeHead& e, T sum) const {
    const core::GraphProblem& given = this->problem;
    T logit = sum * static_cast<T>(given.scale);
    if (product == Product::WeightGradient) {
      const T gradient =
          given.is_weights ? load_column<T>(given.out.first.from(e.edge), e.head) : sum;
      store_global(this->score_gradients + e.index, gradient * this->kept(this->saved_weight(e)));
    } else if (product == Product::Logit) {
      const auto cap = static_cast<T>(given.softcap);
      logit = cap > 0 ? std::tanh(logit / cap) * cap : logit;
      store_global(this->weights() + e.index,
                   given.inputs.edge_bias ? logit + this->bias(e) : logit);
    } else if (this->scores != nullptr) {
      store_global(this->scores + e.index, logit);
    }
  }
};

template <class T>
void find_products(const Device& device, const Edges<T>& edges, Product product) {
  constexpr int kColumnsPerLane = 4;
  EdgeProducts<T> job{edges, product, 1};
  while (job.lanes < kWarpSize && job.lanes * kColumnsPerLane < job.width()) {
    job.lanes *= 2;
  }
  const int64_t threads = edges.problem.edges * edges.problem.heads * job.lanes;
  launch<EdgeProducts<T>>(device, core::ceil_div(threads, kEdgeThreads), 0, job);
}

template <class T>
struct SoftmaxStates : Edges<T> {
  using Value = core::SoftmaxState<T>;

  ATTNOPS_DEVICE Value term(int64_t, int64_t position, int64_t head) const {
    const T logit = load_global<T>(this->weights() + position * this->problem.heads + head);
    return {logit, logit == -INFINITY ? T{0} : T{1}};
  }
  ATTNOPS_DEVICE static Value join(const Value& a, const Value& b) { return a.merged(b); }
  ATTNOPS_DEVICE void finish(int64_t query, int64_t head, const Value& state) const {
    store_global(this->states + query * this->problem.heads + head, state);
  }
};

/// Turns each logit into its weight.
template <class T>
struct Weigh : Edges<T> {
  ATTNOPS_DEVICE void run(int64_t position, int64_t head) const {
    const core::GraphProblem& given = this->problem;
    const EdgeHead e = this->at(position, head);
    const auto state =
        load_global<core::SoftmaxState<T>>(this->states + e.query * given.heads + head);
    T weight = std::exp(this->saved_weight(e) - state.shift()) * state.inverse_sum();
    if (given.is_weights) {
      store_column(given.out.first.from(e.edge), head, weight);
    } else if (given.dropout_p > 0) {
      const core::EdgeDraw draw(load_global<int64_t>(given.seed), e.edge,
                                head / core::kHeadsPerDraw);
      weight = draw[head] >= core::dropout_threshold(given.dropout_p) ? weight : -weight;
    }
    store_global(this->weights() + position * given.heads + head, weight);
  }
};

enum class Total : uint8_t { Out, Mean, Query, Key, Value };

/// Each result that is a plain sum over a node's edges. It is kept in double, as a hub's is long.
template <class T>
struct Totals : Edges<T> {
  using Value = double;

  Total total;
  core::View target;

  ATTNOPS_DEVICE double term(int64_t node, int64_t index, int64_t item) const {
    if (total >= Total::Key) {
      const core::Link link = link_at(this->by_key, index);
      return this->source_gradient(this->at(link.other_node, link.edge, 0), item,
                                   total == Total::Key);
    }
    const int64_t column = take_digit(item, depth());
    const EdgeHead e = this->at(node, index, item);
    if (total == Total::Mean) {
      return this->saved_weight(e) * load_global<T>(this->score_gradients + e.index);
    }
    return total == Total::Out ? this->applied_weight(e) * this->value(e, column)
                               : this->input_gradient(e, column, true);
  }
  ATTNOPS_DEVICE static double join(double a, double b) { return a + b; }
  ATTNOPS_DEVICE void finish(int64_t node, int64_t item, double sum) const {
    total == Total::Mean
        ? store_global(this->means + node * this->problem.heads + item, static_cast<T>(sum))
        : this->write(target, node, item, depth(), static_cast<T>(sum));
  }
  ATTNOPS_HOST_DEVICE int64_t depth() const {
    if (total == Total::Mean) {
      return 1;
    }
    return total == Total::Query || total == Total::Key ? this->problem.depth
                                                        : this->problem.value_depth;
  }
};

template <class T>
void find_totals(Device& device, const Edges<T>& edges, Total total, const core::View& target,
                 int64_t heads) {
  if (target || total == Total::Mean) {
    const Totals<T> job{edges, total, target};
    sum_for_each_node(device, total >= Total::Key ? edges.by_key : edges.by_query,
                      edges.problem.edges, heads * job.depth(), job);
  }
}

/// Turns each weight's gradient into its score's.
template <class T>
struct ScoreGradients : Edges<T> {
  ATTNOPS_DEVICE void run(int64_t position, int64_t head) const {
    const core::GraphProblem& given = this->problem;
    const EdgeHead e = this->at(position, head);
    T* place = this->score_gradients + e.index;
    const T of_logit =
        std::abs(this->saved_weight(e)) *
        (load_global<T>(place) - load_global<T>(this->means + e.query * given.heads + head));
    T slope = static_cast<T>(given.scale);
    if (this->scores != nullptr) {
      const T caps = load_global<T>(this->scores + e.index) / static_cast<T>(given.softcap);
      slope *= tanh_slope(caps, precise_tanh(caps));
    }
    store_global(place, of_logit * slope);
    if (const core::View& bias = this->gradients.edge_bias) {
      store_column(bias.first.from(e.edge), head, of_logit);
    }
  }
};

template <class T>
struct FeatureGradients : Edges<T> {
  bool of_key;

  ATTNOPS_DEVICE void run(int64_t position, int64_t item) const {
    const EdgeHead e = this->at(position, 0);
    this->write(of_key ? this->gradients.edge_key : this->gradients.edge_value, e.edge, item,
                of_key ? this->problem.depth : this->problem.value_depth,
                this->source_gradient(e, item, of_key));
  }
};

/// A copy of score_weight's gradient for each run of edges.
template <class T>
struct WeightCopies : Edges<T> {
  int64_t run_length;
  double* copies;

  ATTNOPS_DEVICE void run(int64_t copy, int64_t item) const {
    const int64_t depth = this->problem.depth;
    const core::Range own =
        core::Range{0, run_length}.shifted(copy * run_length).within({0, this->problem.edges});
    double sum = 0;
    for (int64_t position = own.begin; position < own.end; ++position) {
      const EdgeHead e = this->at(position, item / depth);
      sum += load_global<T>(this->score_gradients + e.index) *
             this->activate(this->query(e, item % depth) + this->key(e, item % depth));
    }
    store_global(copies + copy * this->problem.heads * depth + item, sum);
  }
};

template <class T>
void attend_over_edges(Device& device, Edges<T> edges) {
  const core::GraphProblem& problem = edges.problem;
  edges.states = allocate_array<core::SoftmaxState<T>>(device, problem.queries * problem.heads);
  find_products(device, edges, Product::Logit);
  sum_for_each_node(device, edges.by_query, problem.edges, problem.heads, SoftmaxStates<T>{edges});
  for_each_item(device, problem.edges, problem.heads, Weigh<T>{edges});
  if (!problem.is_weights) {
    find_totals(device, edges, Total::Out, problem.out, problem.heads);
  }
}

template <class T>
void differentiate_edges(Device& device, Edges<T> edges) {
  const core::GraphProblem& problem = edges.problem;
  const core::GraphGradients& gradients = edges.gradients;
  const int64_t table = problem.edges * problem.heads;
  edges.score_gradients = allocate_array<T>(device, table);
  edges.means = allocate_array<T>(device, problem.queries * problem.heads);
  edges.scores = problem.softcap > 0 ? allocate_array<T>(device, table) : nullptr;
  edges.cosines =
      problem.score == EdgeScore::Cosine ? allocate_array<CosineTerms<T>>(device, table) : nullptr;
  if (edges.scores != nullptr || edges.cosines != nullptr) {
    find_products(device, edges, Product::ScoreAgain);
  }
  find_products(device, edges, Product::WeightGradient);
  find_totals(device, edges, Total::Mean, {}, problem.heads);
  for_each_item(device, problem.edges, problem.heads, ScoreGradients<T>{edges});
  find_totals(device, edges, Total::Query, gradients.query, problem.heads);
  find_totals(device, edges, Total::Key, gradients.key, problem.key_heads);
  find_totals(device, edges, Total::Value, gradients.value, problem.value_heads);
  if (gradients.edge_key) {
    for_each_item(device, problem.edges, problem.key_heads * problem.depth,
                  FeatureGradients<T>{edges, true});
  }
  if (gradients.edge_value) {
    for_each_item(device, problem.edges, problem.value_heads * problem.value_depth,
                  FeatureGradients<T>{edges, false});
  }
  if (gradients.score_weight != nullptr && problem.edges > 0) {
    constexpr int64_t kMostCopies = 2048;
    const int64_t count = lesser(kMostCopies, core::ceil_div(problem.edges, kPieceLinks));
    const int64_t items = problem.heads * problem.depth;
    auto* copies = allocate_array<double>(device, count * items);
    for_each_item(device, count, items,
                  WeightCopies<T>{edges, core::ceil_div(problem.edges, count), copies});
    sum_copies(device, {copies, count, items, gradients.score_weight, true, true});
  }
}

}  // namespace

void graph_forward(Device& device, const core::GraphProblem& problem,
                   const core::EdgeGroups& by_query) {
  problem.dtype() == core::DType::Float64
      ? attend_over_edges(device, Edges<double>{problem, {}, by_query, {}})
      : attend_over_edges(device, Edges<float>{problem, {}, by_query, {}});
}

void graph_backward(Device& device, const core::GraphProblem& problem,
                    const core::GraphGradients& gradients, const core::EdgeGroups& by_query,
                    const core::EdgeGroups& by_key) {
  problem.dtype() == core::DType::Float64
      ? differentiate_edges(device, Edges<double>{problem, gradients, by_query, by_key})
      : differentiate_edges(device, Edges<float>{problem, gradients, by_query, by_key});
}

}  // namespace attnops::cuda
