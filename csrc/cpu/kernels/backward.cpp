// Sums the panels' gradients into those of queries, keys and values, in one pass over the logits.
//
// A task is one group of heads of one batch entry, so it owns those gradients. Sums stay in the
// accumulation type until they are complete: a query's after its block, a key's after its tile if
// the task is one block and else after the task. Parts of a split task hand in theirs to be joined.
#include "cpu/kernels/gradients/panel_gradients.h"
#include "cpu/kernels/gradients/parameter_sums.h"
#include "cpu/kernels/gradients/row_residuals.h"
#include "cpu/kernels/passes.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

/// Zeroed sums for a range of keys or rows, or none if that gradient is not wanted.
template <class T>
class Sums {
 public:
  Sums() = default;
  Sums(bool wanted, int64_t width) : wanted_(wanted), width_(width) {}

  void reset(Range range) {
    range_ = range;
    if (wanted_ && range.size() > capacity_) {
      capacity_ = range.size();
      rows_ = {};
      rows_ = Scratch<T>(capacity_, width_);
    }
    clear<T>(rows_, wanted_ ? range.size() : 0);
  }

  void add(const Sums& other) {
    for (int64_t index = other.range_.begin; wanted_ && index < other.range_.end; ++index) {
      add_row(from(index).data, other.from(index).data, width_);
    }
  }

  /// Leaves this empty but ready for reset.
  Sums take() { return std::exchange(*this, Sums(wanted_, width_)); }

  Range range() const { return range_; }
  Matrix<T> from(int64_t index) const {
    return wanted_ ? rows_.from(index - range_.begin) : Matrix<T>{};
  }

 private:
  bool wanted_ = false;
  int64_t width_ = 0;
  int64_t capacity_ = 0;
  Range range_;
  Scratch<T> rows_;
};

template <class T>
struct PartialSums {
  Sums<T> query, key, value;
};

/// What the workers of one wave share.
template <class T>
struct Wave {
  const Setup<T>& setup;
  const core::Results& results;
  const core::Gradients& gradients;
  const T* weight_dots;
  ParameterSums<T> parameters;
  Rendezvous<PartialSums<T>> rendezvous;
  const Task* first_task;
  /// One for each task, or none if they are not measured.
  std::vector<RowResiduals<T>> residuals;

  RowResiduals<T>* residuals_of(const Task& task) {
    return residuals.empty() ? nullptr : &residuals[&task - first_task];
  }
};

/// Where a piece's rows start among its task's. They are consecutive there, since it has one head
/// or all the queries.
int64_t first_row_of(const Block& piece, const Block& whole) {
  return (piece.heads.begin - whole.heads.begin) * whole.queries.size() + piece.queries.begin -
         whole.queries.begin;
}

template <class T>
class BackwardWorker {
 public:
  explicit BackwardWorker(Wave<T>& wave)
      : wave_(wave),
        problem_(wave.setup.problem),
        gradients_(wave.gradients),
        wants_logits_(gradients_.query || gradients_.key || gradients_.has_parameters()),
        tiles_(wave.setup, true),
        panels_(wave.setup, wave.results, gradients_, wave.weight_dots, tiles_.lookahead()),
        query_(static_cast<bool>(gradients_.query), problem_.depth),
        key_(static_cast<bool>(gradients_.key), problem_.depth),
        value_(static_cast<bool>(gradients_.value), problem_.value_depth),
        mask_(gradients_.mask) {}

  void run(const Turn& turn) {
    const Task& task = turn.task;
    const Block& whole = task.block;
    sequence_ = core::sequence_of(problem_, whole.batch);
    use_sums_of(turn.chunk);
    residuals_ = wave_.residuals_of(task);
    if (residuals_ != nullptr) {
      *residuals_ = RowResiduals<T>(whole.rows());
    }

    const int64_t block_rows = wave_.setup.tiling.block_rows;
    const bool keys_end_with_tile = whole.rows() <= block_rows && task.split != Split::Queries;
    next_ = keys_end_with_tile && turn.next != nullptr && turn.next->rows() <= block_rows
                ? turn.next
                : nullptr;
    if (!keys_end_with_tile) {
      reset_keys(tiles_.covered(whole.keys));
    }
    if (task.split == Split::Keys) {
      query_.reset({0, whole.rows()});
    }
    for_each_piece(whole, block_rows, [&](const Block& block) {
      const int64_t first_row = first_row_of(block, whole);
      if (task.split != Split::Keys) {
        query_.reset({first_row, first_row + block.rows()});
      }
      run_block(block, first_row, keys_end_with_tile, task.split != Split::Keys);
      if (residuals_ != nullptr && gradients_.lse &&
          (task.split != Split::Keys || task.part == 0)) {
        for (int64_t row = 0; row < block.rows(); ++row) {
          (*residuals_)[first_row + row] -= panels_.lse_gradient(row);
        }
      }
      if (task.split != Split::Keys) {
        write_queries(block);
      }
    });
    if (!keys_end_with_tile && task.split != Split::Queries) {
      write_keys(whole);
    }
    task.parts == 1 ? zero_unseen(whole) : join(task);
  }

  /// A second pass, which takes a task's large residuals out of the parameters' gradients.
  void correct(const Turn& turn) {
    const RowResiduals<T>& residuals = *wave_.residuals_of(turn.task);
    if (!residuals.are_large(problem_.dtype())) {
      return;
    }
    use_sums_of(turn.chunk);
    for_each_piece(turn.task.block, wave_.setup.tiling.block_rows, [&](const Block& block) {
      tiles_.start_block(block);
      panels_.start_block(tiles_, /*whole_rows=*/true);  // which spares it the baselines
      const T* own = residuals.from(first_row_of(block, turn.task.block));
      tiles_.for_each_tile([&](Range) {
        tiles_.for_each_panel([&](const Panel<T>& panel) {
          tiles_.add_gradients(panel, panels_.correction(panel, own), mask_, relative_bias_,
                               {{}, {}, score_weight_});
        });
      });
    });
  }

 private:
  void use_sums_of(int64_t chunk) {
    mask_.first.data = reinterpret_cast<std::byte*>(wave_.parameters.mask.of_chunk(chunk));
    score_weight_ = wave_.parameters.score_weight.of_chunk(chunk);
    relative_bias_ = wave_.parameters.relative_bias.of_chunk(chunk);
  }

  void run_block(const Block& block, int64_t first_row, bool keys_end_with_tile,
                 bool has_all_keys) {
    tiles_.start_block(block);
    panels_.start_block(tiles_, has_all_keys && tiles_.covered(tiles_.block().keys).size() <=
                                                    wave_.setup.tiling.tile_keys);
    tiles_.for_each_tile([&](Range tile) {
      if (keys_end_with_tile) {
        reset_keys(tile);
      }
      expect_memory(block, tile, keys_end_with_tile);
      tiles_.for_each_panel([&](const Panel<T>& panel) {
        tiles_.expect_pairs(mask_, panel.rows, panel.keys);
        if (wave_.results.is_weights) {
          tiles_.expect_pairs(gradients_.out, panel.rows.shifted(panel.rows.size()), panel.keys);
        }
        const Matrix<T> logit_gradient =
            panels_.run(tiles_, panel, value_.from(tile.begin), wants_logits_);
        if (residuals_ != nullptr) {
          residuals_->add(panel, first_row, logit_gradient);
        }
        if (wants_logits_) {
          tiles_.add_gradients(
              panel, logit_gradient, mask_, relative_bias_,
              {query_.from(first_row + panel.rows.begin), key_.from(tile.begin), score_weight_});
        }
      });
      if (keys_end_with_tile) {
        write_keys(block);
      }
    });
  }

  /// What is read or written once this tile is done.
  void expect_memory(const Block& block, Range tile, bool keys_end_with_tile) {
    if (tiles_.should_expect_next()) {
      if (next_ != nullptr) {
        tiles_.expect_block(*next_);
      }
      if (next_ != nullptr && !wave_.results.is_weights) {
        tiles_.expect_rows(gradients_.out, *next_, problem_.value_depth);
      }
      tiles_.expect_rows(gradients_.query, block, problem_.depth);
    }
    const auto expect_keys = [&](const core::View& view, int64_t width) {
      if (view && keys_end_with_tile) {
        tiles_.lookahead().add(key_rows(view, block, problem_.group).from(tile.begin), tile.size(),
                               width);
      }
    };
    expect_keys(gradients_.value, problem_.value_depth);
    expect_keys(gradients_.key, problem_.depth);
  }

  void join(const Task& task) {
    PartialSums<T> own;
    if (task.split == Split::Keys) {
      own.query = query_.take();
    } else {
      own.key = key_.take();
      own.value = value_.take();
    }
    const std::vector<PartialSums<T>> parts = wave_.rendezvous.arrive(task, std::move(own));
    if (parts.empty()) {
      return;
    }
    Block whole = task.block;
    whole.queries = {0, sequence_.queries};
    whole.keys = core::visible_keys(problem_, sequence_, whole.queries);
    task.split == Split::Keys ? query_.reset({0, whole.rows()})
                              : reset_keys(tiles_.covered(whole.keys));
    for (const PartialSums<T>& part : parts) {
      query_.add(part.query);
      key_.add(part.key);
      value_.add(part.value);
    }
    task.split == Split::Keys ? write_queries(whole) : write_keys(whole);
    zero_unseen(whole);
  }

  void reset_keys(Range keys) {
    key_.reset(keys);
    value_.reset(keys);
  }

  Slice query_rows(const core::View& view, const Block& block, int64_t head) const {
    return sequence_.query_rows(view.slice(problem_.batch_shape, block.batch, head)).origin;
  }

  Slice key_rows(const core::View& view, const Block& block, int64_t heads_per_head) const {
    const int64_t head = block.heads.begin / heads_per_head;
    return sequence_.key_rows(view.slice(problem_.batch_shape, block.batch, head)).origin;
  }

  /// Of queries or keys.
  void write_scored(Matrix<T> sums, Range rows, const Slice& inputs, const Slice& target) const {
    if (problem_.score == core::Score::Cosine) {
      unnormalize_gradient(inputs.from(rows.begin), rows.size(), problem_.depth, sums);
    }
    write_rows(sums, rows.size(), problem_.depth, target.from(rows.begin));
  }

  /// query_ holds exactly the block's rows.
  void write_queries(const Block& block) const {
    for (int64_t head = block.heads.begin; gradients_.query && head < block.heads.end; ++head) {
      write_scored(
          query_.from(query_.range().begin + (head - block.heads.begin) * block.queries.size()),
          block.queries, query_rows(problem_.query, block, head),
          query_rows(gradients_.query, block, head));
    }
  }

  /// All that key_ and value_ hold.
  void write_keys(const Block& block) const {
    const Range keys = key_.range();
    if (gradients_.key) {
      write_scored(key_.from(keys.begin), keys,
                   key_rows(problem_.key, block, problem_.heads_per_key_head),
                   key_rows(gradients_.key, block, problem_.group));
    }
    if (gradients_.value) {
      write_rows(value_.from(keys.begin), keys.size(), problem_.value_depth,
                 key_rows(gradients_.value, block, problem_.group).from(keys.begin));
    }
  }

  /// The gradients of padding, and of the keys that lie outside every tile.
  void zero_unseen(const Block& whole) const {
    const int64_t query_padding = problem_.packed() ? 0 : problem_.queries - sequence_.queries;
    for (int64_t head = whole.heads.begin; gradients_.query && head < whole.heads.end; ++head) {
      write_zeros(query_rows(gradients_.query, whole, head).from(sequence_.queries), query_padding,
                  problem_.depth);
    }
    const Range seen = tiles_.covered(whole.keys);
    const int64_t keys = problem_.packed() ? sequence_.keys : problem_.keys;
    const auto zero = [&](const core::View& view, int64_t width) {
      if (view) {
        const Slice rows = key_rows(view, whole, problem_.group);
        write_zeros(rows, seen.begin, width);
        write_zeros(rows.from(seen.end), keys - seen.end, width);
      }
    };
    zero(gradients_.key, problem_.depth);
    zero(gradients_.value, problem_.value_depth);
  }

  Wave<T>& wave_;
  const core::Problem& problem_;
  const core::Gradients& gradients_;
  bool wants_logits_;
  LogitTiles<T> tiles_;
  PanelGradients<T> panels_;
  RowResiduals<T>* residuals_ = nullptr;  // the current task's
  Sums<T> query_, key_, value_;
  core::Sequence sequence_;
  const Block* next_ = nullptr;
  // The current chunk's.
  core::View mask_;
  double* score_weight_ = nullptr;
  double* relative_bias_ = nullptr;
};

/// Gives each part of a task that is split by keys the residuals of the whole rows.
template <class T>
void join_residuals(const std::vector<Task>& tasks, std::vector<RowResiduals<T>>& residuals) {
  for (size_t first = 0; first < residuals.size(); first += tasks[first].parts) {
    if (tasks[first].split == Split::Keys) {
      for (int32_t part = 1; part < tasks[first].parts; ++part) {
        residuals[first].add(residuals[first + part]);
      }
      std::fill_n(&residuals[first] + 1, tasks[first].parts - 1, residuals[first]);
    }
  }
}

}  // namespace

template <class T>
void backward(const Setup<T>& setup, const core::Results& results,
              const core::Gradients& gradients) {
  const core::Problem& problem = setup.problem;
  std::vector<T> weight_dots;
  if (results.average_heads) {
    weight_dots.resize(problem.batches * problem.heads * problem.queries);
    weights_dot_gradient(setup, gradients.out, weight_dots.data());
  }
  // A part of a ring lacks the other keys of its rows.
  const bool measures_residuals = gradients.has_parameters() && !gradients.is_part;
  const BackwardSchedule plan = schedule_backward(problem, gradients);
  for (const Schedule& schedule : plan.waves) {
    Wave<T> wave{setup,
                 results,
                 gradients,
                 weight_dots.data(),
                 {gradients, plan.copies_mask_gradient, schedule.chunks()},
                 Rendezvous<PartialSums<T>>(schedule),
                 schedule.tasks.data(),
                 std::vector<RowResiduals<T>>(measures_residuals ? schedule.tasks.size() : 0)};
    const auto make_worker = [&] { return BackwardWorker<T>(wave); };
    execute(schedule, make_worker);
    join_residuals(schedule.tasks, wave.residuals);
    if (std::ranges::any_of(wave.residuals, [&](const RowResiduals<T>& residuals) {
          return residuals.are_large(problem.dtype());
        })) {
      execute(schedule, make_worker, &BackwardWorker<T>::correct);
    }
    wave.parameters.join();
  }
}

template void backward(const Setup<float>&, const core::Results&, const core::Gradients&);
template void backward(const Setup<double>&, const core::Results&, const core::Gradients&);

}  // namespace attnops::cpu::ATTNOPS_ISA
