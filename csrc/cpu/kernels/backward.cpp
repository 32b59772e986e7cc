// Sums the panels' gradients into those of queries, keys and values, in one pass over the logits.
//
// Sums stay in the accumulation type until they are complete. A task that is a whole group of heads
// of one batch entry owns its gradients: a query's is complete after its block, and a key's after
// its tile if the task is one block and else after the task. A cell of a split group hands in its
// sums for each tile of keys, and at its end those of its queries, to totals that the cells share.
// A patch of a grid adds its keys' sums to their gradients, which no other task of its wave
// touches.
#include "cpu/kernels/gradients/input_sums.h"
#include "cpu/kernels/gradients/panel_gradients.h"
#include "cpu/kernels/gradients/parameter_sums.h"
#include "cpu/kernels/gradients/row_residuals.h"
#include "cpu/kernels/passes.h"
#include "cpu/partial_results.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

/// What the workers of one wave share.
template <class T>
struct Wave {
  const Setup<T>& setup;
  const core::Results& results;
  const core::Gradients& gradients;
  const T* weight_dots;
  ParameterSums<T> parameters;
  const Schedule& schedule;
  SpareSums<T>& spares;
  /// One for each task if any is split. A block uses that of its first part.
  std::vector<OrderedTotal<QuerySums<T>>> query_totals;
  /// One for each of the schedule's tile_turns.
  std::vector<OrderedTotal<KeyValueSums<T>>> tile_totals;
  /// For the parameters' gradients: one for each task, or none.
  std::vector<RowResiduals<T>> residuals;

  int64_t index_of(const Task& task) const { return &task - schedule.tasks.data(); }

  RowResiduals<T>* residuals_of(const Task& task) {
    return residuals.empty() ? nullptr : &residuals[index_of(task)];
  }
};

/// Where a piece's rows start among its task's. They are consecutive there, since it has one head
/// or all the queries.
int64_t first_row_of(const Block& piece, const Block& whole) {
  return (piece.heads.begin - whole.heads.begin) * whole.queries.size() + piece.queries.begin -
         whole.queries.begin;
}

/// In the queries' gradients. With a few rows, the other errors are too small to hide them.
bool residuals_can_show(const core::Problem& problem) {
  return core::rounds_output(problem.dtype()) ||
         (problem.queries <= kMostStreamedRows && !problem.on_grid());
}

template <class T>
class BackwardWorker {
 public:
  explicit BackwardWorker(Wave<T>& wave)
      : wave_(wave),
        problem_(wave.setup.problem),
        gradients_(wave.gradients),
        wants_logits_(gradients_.query || gradients_.key || gradients_.has_parameters()),
        checks_queries_(gradients_.query && !gradients_.is_part && residuals_can_show(problem_)),
        tiles_(wave.setup, true),
        panels_(wave.setup, wave.results, gradients_, wave.weight_dots, tiles_.lookahead()),
        queries_{{static_cast<bool>(gradients_.query), problem_.depth, wave.spares}, {}},
        keys_{{static_cast<bool>(gradients_.key), problem_.depth, wave.spares},
              {static_cast<bool>(gradients_.value), problem_.value_depth, wave.spares}},
        mask_(gradients_.mask) {}

  void run(const Turn& turn) {
    const Task& task = turn.task;
    const Block& whole = task.block;
    sequence_ = problem_.on_grid() ? core::Sequence{} : core::sequence_of(problem_, whole.batch);
    use_sums_of(turn.queue);
    RowResiduals<T>* task_residuals = wave_.residuals_of(task);
    if (task_residuals != nullptr) {
      task_residuals->reset(whole.rows());
    }
    group_ = task.is_cell() ? &wave_.schedule.split_groups[task.group] : nullptr;
    tiles_.fix_tiles(task.is_cell());

    const int64_t block_rows = wave_.setup.tiling.block_rows;
    const bool is_one_block = whole.rows() <= block_rows;
    next_ = is_one_block && turn.next != nullptr && turn.next->rows() <= block_rows ? turn.next
                                                                                    : nullptr;
    if (!is_one_block) {
      keys_.reset(tiles_.covered(whole.keys));
    }
    for_each_piece(whole, block_rows, [&](const Block& block) {
      run_block(turn, block, is_one_block);
      if (task_residuals != nullptr) {
        task_residuals->add(queries_.residuals, first_row_of(block, whole));
      }
      if (task.parts == 1 || wave_.query_totals[wave_.index_of(task) - task.part].add(
                                 turn.crew, task.part, task.parts, queries_)) {
        correct_queries(task, block);
        write_queries();
      }
    });
    if (!is_one_block) {
      write_keys(whole);
    }
    if (task.turn == 0 && task.part == 0 && !problem_.on_grid()) {
      zero_unseen(task.is_cell() ? group_->whole : whole);
    }
  }

  /// A second pass, which takes a task's large residuals out of the parameters' gradients.
  void correct_parameters(const Turn& turn) {
    const RowResiduals<T>& residuals = *wave_.residuals_of(turn.task);
    if (!residuals.spoil_their_sum(problem_.dtype())) {
      return;
    }
    use_sums_of(turn.queue);
    for_each_piece(turn.task.block, wave_.setup.tiling.block_rows, [&](const Block& block) {
      for_each_correction(block, residuals.from(first_row_of(block, turn.task.block)),
                          [&](const Panel<T>& panel, Matrix<T> correction) {
                            tiles_.add_gradients(panel, correction, mask_, relative_bias_,
                                                 &captured_, {{}, {}, score_weight_});
                          });
      tiles_.finish_gradients(relative_bias_);
    });
  }

 private:
  /// The same for a block's queries, once their sums cover the keys of all the task's parts.
  void correct_queries(const Task& task, Block block) {
    if (!checks_queries_ || !measures_residuals_ ||
        !queries_.residuals.spoil_a_row(problem_.dtype())) {
      return;
    }
    const Task* first_part = &task - task.part;
    block.keys = {first_part->block.keys.begin, first_part[task.parts - 1].block.keys.end};
    for_each_correction(
        block, queries_.residuals.from(0), [&](const Panel<T>& panel, Matrix<T> correction) {
          tiles_.add_gradients(panel, correction, {}, nullptr, nullptr,
                               {queries_.query.from(panel.rows.begin), {}, nullptr});
        });
  }

  /// Calls visit(panel, what its logit gradients gain when the rows' baselines are made right).
  template <class Visit>
  void for_each_correction(const Block& block, const T* residuals, const Visit& visit) {
    tiles_.start_block(block);
    panels_.start_block(tiles_, /*whole_rows=*/true);  // which spares it the baselines
    tiles_.for_each_tile([&](Range) {
      tiles_.for_each_panel(
          [&](const Panel<T>& panel) { visit(panel, panels_.correction(panel, residuals)); });
    });
  }

  void use_sums_of(int64_t queue) {
    mask_.first.data = reinterpret_cast<std::byte*>(wave_.parameters.mask.of_queue(queue));
    score_weight_ = wave_.parameters.score_weight.of_queue(queue);
    relative_bias_ = wave_.parameters.relative_bias.of_queue(queue);
    captured_ = wave_.parameters.captured.of_queue(queue);
  }

  void run_block(const Turn& turn, const Block& block, bool keys_end_with_tile) {
    const int64_t tile_keys = wave_.setup.tiling.tile_keys;
    tiles_.start_block(block);
    // Block lists may cut a row's keys into several panels.
    const bool whole_rows = turn.task.parts == 1 && !problem_.programs.blocks &&
                            tiles_.covered(tiles_.block().keys).size() <= tile_keys;
    panels_.start_block(tiles_, whole_rows);
    queries_.query.reset({0, block.rows()});
    // Whole rows do not take their baselines from the output.
    measures_residuals_ = !wave_.residuals.empty() || (checks_queries_ && !whole_rows);
    if (measures_residuals_) {
      queries_.residuals.reset(block.rows());
      for (int64_t row = 0; turn.task.part == 0 && row < block.rows(); ++row) {
        queries_.residuals[row] = -panels_.lse_gradient(row);
      }
    }
    tiles_.for_each_tile([&](Range tile) {
      // Other cells may see more of the tile.
      const Range summed{
          tile.begin,
          group_ == nullptr ? tile.end : std::min(tile.begin + tile_keys, group_->whole.keys.end)};
      if (keys_end_with_tile && streams_keys(block)) {
        run_streamed_tile(block, summed);
        return;
      }
      if (keys_end_with_tile) {
        keys_.reset(tiles_.is_listed() ? summed : Range{});
      }
      bool is_hidden = true;
      expect_memory(block, tile, keys_end_with_tile);
      tiles_.for_each_panel([&](const Panel<T>& panel) {
        is_hidden = false;
        run_panel(panel, keys_.key.from(tile.begin), keys_.value.from(tile.begin));
      });
      if (keys_end_with_tile && (group_ == nullptr || hand_in_keys(turn, is_hidden))) {
        if (keys_.key.range().empty()) {  // no list shows the tile
          keys_.reset(summed);
        }
        write_keys(block);
      }
    });
    tiles_.finish_gradients(relative_bias_);
  }

  /// Adds to the sums that are not null. Returns the scores' gradients, if they are wanted.
  Matrix<T> run_panel(const Panel<T>& panel, Matrix<T> key_sums, Matrix<T> value_sums) {
    tiles_.expect_pairs(mask_, panel.rows, panel.keys);
    if (wave_.results.is_weights) {
      tiles_.expect_pairs(gradients_.out, panel.rows.shifted(panel.rows.size()), panel.keys);
    }
    const Matrix<T> gradient = panels_.run(tiles_, panel, value_sums, wants_logits_);
    if (measures_residuals_) {
      queries_.residuals.add(panel, gradient);
    }
    if (wants_logits_) {
      tiles_.add_gradients(panel, gradient, mask_, relative_bias_, &captured_,
                           {queries_.query.from(panel.rows.begin), key_sums, score_weight_});
    }
    return gradient;
  }

  /// Whether one panel of a few rows gives the current tile's keys all of their gradients.
  bool streams_keys(const Block& block) const {
    const auto suits = [](const core::View& view) {
      return !view || view.first.column_stride == 1 || view.first.row_stride == 1;
    };
    return block.rows() <= kMostStreamedRows && problem_.score == core::Score::Dot &&
           !problem_.on_grid() && !problem_.programs && suits(gradients_.key) &&
           suits(gradients_.value) &&
           (group_ == nullptr || wave_.schedule.tile_turns[shared_tile()].size() == 1);
  }

  /// `owned` starts with the tile. Its keys that the panel does not see get 0.
  void run_streamed_tile(const Block& block, Range owned) {
    const auto rows_of = [&](const core::View& view) {
      return key_rows(view, block, problem_.group).from(owned.begin);
    };
    Range seen;
    tiles_.for_each_panel([&](const Panel<T>& panel) {
      seen = panel.keys;
      const Matrix<T> gradient = run_panel(panel, {}, {});
      if (gradients_.value) {
        panels_.write_value_gradient(panel, rows_of(gradients_.value));
      }
      if (gradients_.key) {
        write_key_sums(gradient, tiles_.queries(), block.rows(), seen, problem_.depth,
                       static_cast<T>(problem_.scale), rows_of(gradients_.key));
      }
    });
    const auto zero_others = [&](const core::View& view, int64_t width) {
      if (view && seen.size() < owned.size()) {
        write_zeros(rows_of(view), seen.begin, width);
        write_zeros(rows_of(view).from(seen.end), owned.size() - seen.end, width);
      }
    };
    zero_others(gradients_.key, problem_.depth);
    zero_others(gradients_.value, problem_.value_depth);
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
    if (keys_end_with_tile && group_ == nullptr) {
      tiles_.expect_key_rows(gradients_.value, block, problem_.group, tile, problem_.value_depth);
      tiles_.expect_key_rows(gradients_.key, block, problem_.group, tile, problem_.depth);
    }
  }

  /// The current tile's number among those that cells share.
  int64_t shared_tile() const {
    return group_->first_tile + tiles_.tile().begin / wave_.setup.tiling.tile_keys;
  }

  /// True if keys_ then holds the tile's total.
  bool hand_in_keys(const Turn& turn, bool is_zero) {
    const int64_t tile = shared_tile();
    const Range turns = wave_.schedule.tile_turns[tile];
    return wave_.tile_totals[tile].add(turn.crew, turn.task.turn - turns.begin, turns.size(), keys_,
                                       is_zero);
  }

  Slice query_rows(const core::View& view, const Block& block, int64_t head) const {
    return sequence_.query_rows(view.slice(problem_.batch_shape, block.batch, head)).origin;
  }

  Slice key_rows(const core::View& view, const Block& block, int64_t heads_per_head) const {
    const int64_t head = block.heads.begin / heads_per_head;
    return sequence_.key_rows(view.slice(problem_.batch_shape, block.batch, head)).origin;
  }

  /// queries_ holds exactly the rows of the current block.
  void write_queries() const {
    if (!gradients_.query) {
      return;
    }
    const Matrix<T> sums = queries_.query.from(0);
    if (problem_.score == core::Score::Cosine) {
      tiles_.for_each_run(problem_.query, [&](int64_t first, const Slice& inputs, int64_t count) {
        unnormalize_gradient(inputs, count, problem_.depth, sums.from(first));
      });
    }
    tiles_.for_each_run(gradients_.query, [&](int64_t first, const Slice& target, int64_t count) {
      write_rows(sums.from(first), count, problem_.depth, target);
    });
  }

  /// Calls visit(sums, the view's rows, count) for each evenly spaced run of the sums' keys.
  template <class Visit>
  void for_each_key_run(const Sums<T>& sums, const core::View& view, const Block& block,
                        int64_t heads_per_head, const Visit& visit) const {
    const Range keys = sums.range();
    if (const std::optional<PatchRows>& patch = tiles_.patch()) {
      patch->for_each_line(view, block.heads.begin / heads_per_head, keys,
                           [&](int64_t first, const Slice& line, int64_t count) {
                             const Matrix<T> rows = sums.from(first);
                             visit(Matrix<T>{rows.data, rows.stride * patch->patch().keys_across()},
                                   line, count);
                           });
    } else {
      visit(sums.from(keys.begin), key_rows(view, block, heads_per_head).from(keys.begin),
            keys.size());
    }
  }

  /// All that keys_ holds.
  void write_keys(const Block& block) const {
    if (gradients_.key && problem_.score == core::Score::Cosine) {
      for_each_key_run(keys_.key, problem_.key, block, problem_.heads_per_key_head,
                       [&](Matrix<T> sums, const Slice& inputs, int64_t count) {
                         unnormalize_gradient(inputs, count, problem_.depth, sums);
                       });
    }
    const auto write = [&](const Sums<T>& all, const core::View& view, int64_t width) {
      if (view) {
        for_each_key_run(all, view, block, problem_.group,
                         [&](Matrix<T> sums, const Slice& target, int64_t count) {
                           problem_.on_grid() ? add_rows(sums, count, width, target)
                                              : write_rows(sums, count, width, target);
                         });
      }
    };
    write(keys_.key, gradients_.key, problem_.depth);
    write(keys_.value, gradients_.value, problem_.value_depth);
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
  bool checks_queries_;  // for residuals. A part of a ring lacks the other keys of its rows
  LogitTiles<T> tiles_;
  PanelGradients<T> panels_;
  bool measures_residuals_ = false;  // in the current block
  QuerySums<T> queries_;
  KeyValueSums<T> keys_;
  const SplitGroup* group_ = nullptr;  // if the current task is a cell
  core::Sequence sequence_;
  const Block* next_ = nullptr;
  // The current queue's.
  core::View mask_;
  double* score_weight_ = nullptr;
  double* relative_bias_ = nullptr;
  double* captured_ = nullptr;
};

/// Gives each part of a task that is split by keys the residuals of the whole rows.
template <class T>
void join_residuals(const std::vector<Task>& tasks, std::vector<RowResiduals<T>>& residuals) {
  for (size_t first = 0; first < residuals.size(); first += tasks[first].parts) {
    if (tasks[first].parts > 1) {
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
  // Rows that fit in one tile work out their own.
  if (results.average_heads && problem.keys > setup.tiling.tile_keys) {
    weight_dots.resize(problem.batches * problem.heads * problem.queries);
    weights_dot_gradient(setup, gradients.out, weight_dots.data());
  }
  // A part of a ring lacks the other keys of its rows.
  const bool measures_residuals = gradients.has_parameters() && !gradients.is_part;
  const BackwardSchedule plan = setup.patches != nullptr
                                    ? schedule_backward(problem, gradients, *setup.patches)
                                    : schedule_backward(problem, gradients, setup.tiling);
  SpareSums<T> spares;
  for (const Schedule& schedule : plan.waves) {
    Wave<T> wave{
        setup,
        results,
        gradients,
        weight_dots.data(),
        {gradients, plan.copies_mask_gradient, schedule.queues},
        schedule,
        spares,
        std::vector<OrderedTotal<QuerySums<T>>>(schedule.has_splits ? schedule.tasks.size() : 0),
        std::vector<OrderedTotal<KeyValueSums<T>>>(schedule.tile_turns.size()),
        std::vector<RowResiduals<T>>(measures_residuals ? schedule.tasks.size() : 0)};
    const auto make_worker = [&] { return BackwardWorker<T>(wave); };
    execute(schedule, make_worker);
    join_residuals(schedule.tasks, wave.residuals);
    if (std::ranges::any_of(wave.residuals, [&](const RowResiduals<T>& residuals) {
          return residuals.spoil_their_sum(problem.dtype());
        })) {
      execute(schedule, make_worker, &BackwardWorker<T>::correct_parameters);
    }
    wave.parameters.join();
  }
}

template void backward(const Setup<float>&, const core::Results&, const core::Gradients&);
template void backward(const Setup<double>&, const core::Results&, const core::Gradients&);

}  // namespace attnops::cpu::ATTNOPS_ISA
