// The first pass takes each query's edges, and leaves two factors for each edge and head: the
// gradient of its score, and the weight that its value had. The second sums those for each key.
#include "cpu/kernels/graph/edge_scorer.h"
#include "cpu/kernels/graph/node_pass.h"
#include "cpu/kernels/passes.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

template <class T>
struct GraphBackward {
  const core::GraphProblem& problem;
  const core::GraphGradients& gradients;
  GroupedEdges by_query;
  /// A row for each position: the scores' gradients, and then the weights. A vector may be read
  /// from any element on.
  Matrix<T> factors;
  /// For each task of the first pass, its share of score_weight's gradient.
  std::vector<std::vector<double>> weight_sums;

  bool wants_keys() const { return gradients.key || gradients.edge_key; }
  bool wants_values() const { return gradients.value || gradients.edge_value; }
};

/// Its measure is each head's weighted mean of the weights' gradients.
template <class T>
class QueryGradients : public NodeWorker<T> {
  using Base = NodeWorker<T>;
  using Base::batch_, Base::groups_, Base::heads_, Base::problem_;

 public:
  explicit QueryGradients(GraphBackward<T>& shared)
      : Base(shared.problem, shared.by_query),
        shared_(shared),
        out_shape_{heads_, problem_.value_depth},
        scorer_(problem_, batch_),
        values_(problem_.inputs.value, problem_.inputs.edge_value,
                {problem_.value_heads, problem_.value_depth}, heads_, batch_),
        out_gradients_(problem_.out, EdgeScorer<T>::kNoRows, out_shape_, heads_, 1),
        dots_(batch_ * heads_ + kLanes<T>),
        weights_(this->make_table()),
        applied_(this->make_table()),
        table_(this->make_table()) {
    this->measures.resize(padded<T>(heads_));
    this->sums.resize(scorer_.query_shape.heads * padded<T>(scorer_.query_shape.width));
    weight_sums_.resize(shared.gradients.score_weight != nullptr ? this->sums.size() : 0);
  }

  void measure(int64_t node, Range links, bool is_whole) {
    std::ranges::fill(this->measures, T{0});
    if (!problem_.is_weights) {
      out_gradients_.hold(node, std::min(batch_, links.size()));
    }
    this->for_each_batch(links, [&](Range batch) {
      find_weight_gradients(batch);
      if (!this->is_held(links, is_whole)) {
        write_rows(table_, batch.size(), heads_, shared_.factors.from(batch.begin).slice());
      }
    });
  }

  void add_up(int64_t node, Range links, bool is_whole) {
    const core::GraphGradients& gradients = shared_.gradients;
    std::ranges::fill(this->sums, T{0});
    scorer_.queries.hold(node, std::min(batch_, links.size()));
    this->for_each_batch(links, [&](Range batch) {
      const Range slots{0, batch.size()};
      const Slice factors = shared_.factors.from(batch.begin).slice();
      if (!this->is_held(links, is_whole)) {
        read_rows(problem_.weights.from(batch.begin), batch.size(), heads_, weights_);
        read_rows(factors, batch.size(), heads_, table_);
      }
      if (gradients.query || !weight_sums_.empty() || problem_.softcap > 0) {
        this->read_others(batch, scorer_.keys);
      }
      find_score_gradients(batch);
      write_rows(table_, batch.size(), heads_, factors);
      if (gradients.query) {
        scorer_.add_query_gradient(slots, table_, as_query(this->sums));
      }
      if (!weight_sums_.empty()) {
        scorer_.add_weight_gradient(slots, table_, as_query(weight_sums_));
        unsaved_edges_ += batch.size();
        if (unsaved_edges_ >= kMostUnsavedEdges) {
          save_weight_sums();
        }
      }
    });
  }

  void finish(int64_t node) {
    if (const core::View& gradient = shared_.gradients.query) {
      const RowShape shape = scorer_.query_shape;
      if (problem_.score == core::EdgeScore::Cosine) {
        scorer_.queries.hold(node, 1);
        scorer_.queries.unnormalize(0, as_query(this->sums));
      }
      write_rows(as_query(this->sums), shape.heads, shape.width, shape.of(gradient, node));
    }
  }

  void end_task(int64_t task) {
    if (unsaved_edges_ > 0) {
      save_weight_sums();
    }
    // A hub's part ends twice, and has its sums the second time.
    if (!saved_weight_sums_.empty()) {
      shared_.weight_sums[task] = std::exchange(saved_weight_sums_, {});
    }
  }

 private:
  /// Longer sums go on in double.
  static constexpr int64_t kMostUnsavedEdges = 256;

  Matrix<T> as_query(std::vector<T>& row) const {
    return {row.data(), padded<T>(scorer_.query_shape.width)};
  }

  static Vec<T> magnitude(Vec<T> saved) { return saved < 0 ? -saved : saved; }

  /// Into the table, as they are before dropout.
  void find_weight_gradients(Range batch) {
    read_rows(problem_.weights.from(batch.begin), batch.size(), heads_, weights_);
    if (problem_.is_weights) {
      for (int64_t slot = 0; slot < batch.size(); ++slot) {
        read_rows(problem_.out.first.from(groups_.links[batch.begin + slot].edge), 1, heads_,
                  Matrix<T>{&dots_[slot * heads_], 0});
      }
    } else {
      this->read_others(batch, values_);
      dot_each_run(batch.size(), out_shape_, out_gradients_, values_, dots_.data());
    }
    const Vec<T> gain = splat(static_cast<T>(core::dropout_gain(problem_.dropout_p)));
    for (int64_t head = 0; head < heads_; head += kLanes<T>) {
      Vec<T> mean{};
      for (int64_t slot = 0; slot < batch.size(); ++slot) {
        const Vec<T> saved = load(weights_[slot] + head);
        const Vec<T> kept = saved > 0 ? gain : Vec<T>{};
        const Vec<T> gradient = load(&dots_[slot * heads_ + head]) * kept;
        store(table_[slot] + head, gradient);
        store(applied_[slot] + head, saved * kept);
        mean = multiply_add(saved, gradient, mean);
      }
      store(&this->measures[head], load(&this->measures[head]) + mean);
    }
    write_rows(applied_, batch.size(), heads_, shared_.factors.from(batch.begin, heads_).slice());
  }

  /// In the table, from the weights' gradients there.
  void find_score_gradients(Range batch) {
    const auto scale = static_cast<T>(problem_.scale);
    const auto cap = static_cast<T>(problem_.softcap);
    if (cap > 0) {
      scorer_.score(batch.size(), dots_.data());
    }
    for (int64_t slot = 0; slot < batch.size(); ++slot) {
      for (int64_t head = 0; head < heads_; head += kLanes<T>) {
        const Vec<T> of_logit = magnitude(load(weights_[slot] + head)) *
                                (load(table_[slot] + head) - load(&this->measures[head]));
        store(applied_[0] + head, of_logit);
        Vec<T> of_score = of_logit * scale;
        if (cap > 0) {
          of_score *= tanh_and_slope(load(&dots_[slot * heads_ + head]) * scale / cap).slope;
        }
        store(table_[slot] + head, of_score);
      }
      if (const core::View& bias = shared_.gradients.edge_bias) {
        write_rows(applied_, 1, heads_, bias.first.from(groups_.links[batch.begin + slot].edge));
      }
    }
  }

  void save_weight_sums() {
    const RowShape shape = scorer_.query_shape;
    saved_weight_sums_.resize(shape.heads * shape.width);
    for (int64_t head = 0; head < shape.heads; ++head) {
      for (int64_t column = 0; column < shape.width; ++column) {
        saved_weight_sums_[head * shape.width + column] += as_query(weight_sums_)[head][column];
      }
    }
    std::ranges::fill(weight_sums_, T{0});
    unsaved_edges_ = 0;
  }

  GraphBackward<T>& shared_;
  RowShape out_shape_;
  EdgeScorer<T> scorer_;
  EdgeRows<T> values_, out_gradients_;
  std::vector<T> dots_;
  Scratch<T> weights_, applied_, table_;
  std::vector<T> weight_sums_;
  std::vector<double> saved_weight_sums_;
  int64_t unsaved_edges_ = 0;
};

/// Its sums are the key's gradient, and then the value's.
template <class T>
class KeyGradients : public NodeWorker<T> {
  using Base = NodeWorker<T>;
  using Base::batch_, Base::groups_, Base::heads_, Base::problem_;

 public:
  KeyGradients(const GraphBackward<T>& shared, const GroupedEdges& by_key)
      : Base(shared.problem, by_key),
        shared_(shared),
        out_shape_{heads_, problem_.value_depth},
        value_shape_{problem_.value_heads, problem_.value_depth},
        scorer_(problem_, batch_),
        out_gradients_(problem_.out, EdgeScorer<T>::kNoRows, out_shape_, heads_, batch_),
        score_gradients_(this->make_table()),
        weights_(this->make_table()),
        key_size_(size_of(scorer_.key_shape)),
        of_edge_(std::max(key_size_, size_of(value_shape_))) {
    this->sums.resize(key_size_ + size_of(value_shape_));
  }

  void measure(int64_t /*node*/, Range /*links*/, bool /*is_whole*/) {}

  void add_up(int64_t node, Range links, bool /*is_whole*/) {
    std::ranges::fill(this->sums, T{0});
    EdgeRows<T>& keys = scorer_.keys;
    if (shared_.wants_keys() && !keys.varies_by_edge()) {
      keys.hold(node, std::min(batch_, links.size()));
    }
    this->for_each_batch(links, [&](Range batch) {
      read_batch(node, batch);
      if (shared_.wants_keys()) {
        add_to(key_sums(), scorer_.key_shape, shared_.gradients.edge_key, batch,
               keys.varies_by_edge(), [&](Range slots, Matrix<T> target) {
                 scorer_.add_key_gradient(slots, score_gradients_, target);
                 if (keys.varies_by_edge()) {
                   keys.unnormalize(slots.begin, target);
                 }
               });
      }
      if (shared_.wants_values()) {
        const core::View& edge_value = shared_.gradients.edge_value;
        add_to(value_sums(), value_shape_, edge_value, batch, static_cast<bool>(edge_value),
               [&](Range slots, Matrix<T> target) {
                 add_weighted_rows(slots, out_shape_, weights_, out_gradients_, target,
                                   heads_ / value_shape_.heads);
               });
      }
    });
  }

  void finish(int64_t node) {
    if (const core::View& gradient = shared_.gradients.key) {
      const RowShape shape = scorer_.key_shape;
      if (problem_.score == core::EdgeScore::Cosine && !scorer_.keys.varies_by_edge()) {
        scorer_.keys.hold(node, 1);
        scorer_.keys.unnormalize(0, key_sums());
      }
      write_rows(key_sums(), shape.heads, shape.width, shape.of(gradient, node));
    }
    if (const core::View& gradient = shared_.gradients.value) {
      write_rows(value_sums(), value_shape_.heads, value_shape_.width,
                 value_shape_.of(gradient, node));
    }
  }

 private:
  static int64_t size_of(RowShape shape) { return shape.heads * padded<T>(shape.width); }
  Matrix<T> key_sums() { return {this->sums.data(), padded<T>(scorer_.key_shape.width)}; }
  Matrix<T> value_sums() { return {this->sums.data() + key_size_, padded<T>(value_shape_.width)}; }
  int64_t edge_of(core::Link link) const { return shared_.by_query.links[link.edge].edge; }

  void read_batch(int64_t node, Range batch) {
    const bool wants_keys = shared_.wants_keys();
    const bool wants_values = shared_.wants_values();
    const auto read = [&](int64_t slot, core::Link link) {
      const T* factors = shared_.factors[link.edge];
      for (int64_t head = 0; head < heads_; head += kLanes<T>) {
        store(score_gradients_[slot] + head, load(factors + head));
        store(weights_[slot] + head, load(factors + heads_ + head));
      }
      if (wants_keys) {
        scorer_.queries.read(slot, link.other_node, 0);
        if (scorer_.keys.varies_by_edge()) {
          scorer_.keys.read(slot, node, edge_of(link));
        }
      }
      if (wants_values) {
        out_gradients_.read(slot, link.other_node, 0);
      }
    };
    this->for_each_link(batch, read, [&](core::Link link) {
      __builtin_prefetch(shared_.factors[link.edge]);
      __builtin_prefetch(shared_.factors[link.edge] + heads_ + kLanes<T> - 1);
      if (wants_keys) {
        scorer_.queries.expect(link.other_node, 0);
      }
      if (wants_values) {
        out_gradients_.expect(link.other_node, 0);
      }
    });
  }

  /// add(slots, target) adds those edges' terms. Taken `by_edge`, each is a row of `of_edges` too.
  template <class AddTerms>
  void add_to(Matrix<T> total, RowShape shape, const core::View& of_edges, Range batch,
              bool by_edge, const AddTerms& add) {
    if (!by_edge) {
      add({0, batch.size()}, total);
      return;
    }
    const Matrix<T> own{of_edge_.data(), total.stride};
    for (int64_t slot = 0; slot < batch.size(); ++slot) {
      clear(own, shape.heads);
      add({slot, slot + 1}, own);
      add_row(total.data, own.data, size_of(shape));
      if (of_edges) {
        write_rows(own, shape.heads, shape.width,
                   shape.of(of_edges, edge_of(groups_.links[batch.begin + slot])));
      }
    }
  }

  const GraphBackward<T>& shared_;
  RowShape out_shape_, value_shape_;
  EdgeScorer<T> scorer_;
  EdgeRows<T> out_gradients_;
  Scratch<T> score_gradients_, weights_;
  int64_t key_size_;
  std::vector<T> of_edge_;
};

template <class T>
void differentiate_edges(const core::GraphProblem& problem, const core::GraphGradients& gradients) {
  const int64_t threads = threads_for(problem);
  const int64_t elements = 2 * problem.edges * problem.heads;
  const Scratch<T> factors(1, elements + kLanes<T>);
  store(factors.data + elements, Vec<T>{});
  GraphBackward<T> shared{
      problem, gradients, group_by_query(problem), {factors.data, 2 * problem.heads}, {}};
  const std::vector<NodeTask> tasks = share_nodes(shared.by_query, threads);
  shared.weight_sums.resize(tasks.size());
  run_node_pass<T>(shared.by_query, tasks, threads, [&] { return QueryGradients<T>(shared); });
  for (const std::vector<double>& sums : shared.weight_sums) {
    std::transform(sums.begin(), sums.end(), gradients.score_weight, gradients.score_weight,
                   std::plus());
  }
  if (shared.wants_keys() || shared.wants_values()) {
    const GroupedEdges by_key = group_by_key(problem, shared.by_query);
    run_node_pass<T>(by_key, share_nodes(by_key, threads), threads,
                     [&] { return KeyGradients<T>(shared, by_key); });
  }
}

}  // namespace

void graph_backward(const core::GraphProblem& problem, const core::GraphGradients& gradients) {
  problem.dtype() == core::DType::Float64 ? differentiate_edges<double>(problem, gradients)
                                          : differentiate_edges<float>(problem, gradients);
}

}  // namespace attnops::cpu::ATTNOPS_ISA
