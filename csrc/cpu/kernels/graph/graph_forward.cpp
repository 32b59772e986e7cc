// For each query: its edges' logits and their softmax, and then the weighted sum of their values.
#include "cpu/kernels/graph/edge_scorer.h"
#include "cpu/kernels/graph/node_pass.h"
#include "cpu/kernels/passes.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

/// Its measures are a core::SoftmaxState for each head: the maxima, and then the sums.
template <class T>
class GraphForward : public NodeWorker<T> {
  using Base = NodeWorker<T>;
  using Base::batch_, Base::groups_, Base::heads_, Base::problem_;

 public:
  GraphForward(const core::GraphProblem& problem, const GroupedEdges& by_query)
      : Base(problem, by_query),
        out_shape_{heads_, problem.value_depth},
        scorer_(problem, batch_),
        values_(problem.inputs.value, problem.inputs.edge_value,
                {problem.value_heads, problem.value_depth}, heads_, batch_),
        scores_(batch_ * heads_ + kLanes<T>),
        table_(this->make_table()) {
    this->measures.resize(2 * padded<T>(heads_));
    this->sums.resize(heads_ * padded<T>(problem.value_depth));
  }

  void measure(int64_t node, Range links, bool is_whole) {
    const bool is_held = this->is_held(links, is_whole);
    for (int64_t head = 0; head < heads_; head += kLanes<T>) {
      store(maxima() + head, splat(-kInfinity<T>));
      store(totals() + head, Vec<T>{});
    }
    scorer_.queries.hold(node, std::min(batch_, links.size()));
    this->for_each_batch(links, [&](Range batch) {
      find_logits(batch);
      if (!is_held) {
        write_rows(table_, batch.size(), heads_, problem_.weights.from(batch.begin));
      }
      for (int64_t head = 0; head < heads_; head += kLanes<T>) {
        Vec<T> largest = load(maxima() + head);
        for (int64_t slot = 0; slot < batch.size(); ++slot) {
          largest = maximum(load(table_[slot] + head), largest);
        }
        const Vec<T> total = exponentiate(batch.size(), head, largest);
        store(totals() + head, is_held ? total : total + rescaled(this->measures, head, largest));
        store(maxima() + head, largest);
      }
    });
  }

  void join(const std::vector<T>& other) {
    for (int64_t head = 0; head < heads_; head += kLanes<T>) {
      const Vec<T> largest = maximum(load(&other[head]), load(maxima() + head));
      store(totals() + head,
            rescaled(this->measures, head, largest) + rescaled(other, head, largest));
      store(maxima() + head, largest);
    }
  }

  void add_up(int64_t /*node*/, Range links, bool is_whole) {
    const bool is_held = this->is_held(links, is_whole);
    std::ranges::fill(this->sums, T{0});
    this->for_each_batch(links, [&](Range batch) {
      const Slice saved = problem_.weights.from(batch.begin);
      if (!is_held) {
        read_rows(saved, batch.size(), heads_, table_);
      }
      for (int64_t head = 0; head < heads_; head += kLanes<T>) {
        if (!is_held) {
          exponentiate(batch.size(), head, load(maxima() + head));
        }
        const Vec<T> total = load(totals() + head);
        const Vec<T> inverse = total == 0 ? Vec<T>{} : 1 / total;
        for (int64_t slot = 0; slot < batch.size(); ++slot) {
          store(table_[slot] + head, load(table_[slot] + head) * inverse);
        }
      }
      problem_.dropout_p > 0 ? drop(batch, saved) : write_rows(table_, batch.size(), heads_, saved);
      if (problem_.is_weights) {
        for (int64_t slot = 0; slot < batch.size(); ++slot) {
          write_rows(table_.from(slot), 1, heads_, problem_.out.first.from(edge_at(batch, slot)));
        }
      } else {
        this->read_others(batch, values_);
        add_weighted_rows({0, batch.size()}, out_shape_, table_, values_, out_sums());
      }
    });
  }

  void finish(int64_t node) {
    if (!problem_.is_weights) {
      write_rows(out_sums(), heads_, problem_.value_depth, out_shape_.of(problem_.out, node));
    }
  }

 private:
  T* maxima() { return this->measures.data(); }
  T* totals() { return maxima() + padded<T>(heads_); }
  Matrix<T> out_sums() { return {this->sums.data(), padded<T>(problem_.value_depth)}; }
  int64_t edge_at(Range batch, int64_t slot) const {
    return groups_.links[batch.begin + slot].edge;
  }

  static Vec<T> shift_of(Vec<T> largest) { return largest == -kInfinity<T> ? Vec<T>{} : largest; }

  Vec<T> rescaled(const std::vector<T>& states, int64_t head, Vec<T> largest) const {
    return load(&states[padded<T>(heads_) + head]) *
           exponential(load(&states[head]) - shift_of(largest));
  }

  /// Turns a vector of heads of the table into softmax terms, and returns their sums.
  ATTNOPS_INLINE Vec<T> exponentiate(int64_t slots, int64_t head, Vec<T> largest) {
    const Vec<T> shift = shift_of(largest);
    Vec<T> total{};
    for (int64_t slot = 0; slot < slots; ++slot) {
      const Vec<T> term = exponential(load(table_[slot] + head) - shift);
      store(table_[slot] + head, term);
      total += term;
    }
    return total;
  }

  void find_logits(Range batch) {
    this->read_others(batch, scorer_.keys);
    scorer_.score(batch.size(), scores_.data());
    const auto scale = static_cast<T>(problem_.scale);
    const auto cap = static_cast<T>(problem_.softcap);
    const core::View& bias = problem_.inputs.edge_bias;
    for (int64_t slot = 0; slot < batch.size(); ++slot) {
      if (bias) {
        read_rows(bias.first.from(edge_at(batch, slot)), 1, heads_, table_.from(slot));
      }
      for (int64_t head = 0; head < heads_; head += kLanes<T>) {
        Vec<T> logit = load(&scores_[slot * heads_ + head]) * scale;
        logit = cap > 0 ? hyperbolic_tangent(logit / cap) * cap : logit;
        store(table_[slot] + head, bias ? logit + load(table_[slot] + head) : logit);
      }
    }
  }

  void drop(Range batch, const Slice& saved) {
    const int32_t threshold = core::dropout_threshold(problem_.dropout_p);
    const auto gain = static_cast<T>(core::dropout_gain(problem_.dropout_p));
    // Looked up, since no branch on a random bit can be predicted.
    const T signs[] = {-1, 1};
    const T gains[] = {0, gain};
    for (int64_t slot = 0; slot < batch.size(); ++slot) {
      for (int64_t first = 0; first < heads_; first += core::kHeadsPerDraw) {
        const core::EdgeDraw draw(*problem_.seed, edge_at(batch, slot),
                                  first / core::kHeadsPerDraw);
        for (int64_t head = first; head < std::min(first + core::kHeadsPerDraw, heads_); ++head) {
          const int kept = draw[head] >= threshold ? 1 : 0;
          saved.as<T>()[slot * heads_ + head] = table_[slot][head] * signs[kept];
          table_[slot][head] *= gains[kept];
        }
      }
    }
  }

  RowShape out_shape_;
  EdgeScorer<T> scorer_;
  EdgeRows<T> values_;
  std::vector<T> scores_;
  Scratch<T> table_;
};

template <class T>
void attend_over_edges(const core::GraphProblem& problem) {
  const GroupedEdges by_query = group_by_query(problem);
  const int64_t threads = threads_for(problem);
  run_node_pass<T>(by_query, share_nodes(by_query, threads), threads,
                   [&] { return GraphForward<T>(problem, by_query); });
}

}  // namespace

void graph_forward(const core::GraphProblem& problem) {
  problem.dtype() == core::DType::Float64 ? attend_over_edges<double>(problem)
                                          : attend_over_edges<float>(problem);
}

}  // namespace attnops::cpu::ATTNOPS_ISA
