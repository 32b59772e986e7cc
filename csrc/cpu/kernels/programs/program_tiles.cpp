#include "cpu/kernels/programs/program_tiles.h"

#include "core/arithmetic.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

using core::BlockKind;

/// A shorter gap between listed keys is computed, and then hidden.
constexpr int64_t kLeastGap = 2 * kProgramLanes;

int64_t in_lanes(int64_t count) {
  return core::round_up(count, kProgramLanes);
}

template <class T>
void copy_rows(Matrix<T> source, int64_t rows, Range columns, Matrix<T> target) {
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(source[row] + columns.begin, columns.size(), target[row] + columns.begin);
  }
}

}  // namespace

template <class T>
ProgramTiles<T>::ProgramTiles(const Setup<T>& setup, bool for_backward)
    : programs_(setup.problem.programs),
      map_(programs_.blocks),
      panel_rows_(setup.tiling.panel_rows),
      for_backward_(for_backward) {
  const int64_t keys = setup.tiling.tile_keys;
  if (programs_.score) {
    score_.emplace(programs_.score, panel_rows_, keys);
  }
  if (programs_.mask) {
    mask_.emplace(programs_.mask, panel_rows_, keys);
    ragged_ = Scratch<T>(panel_rows_, keys);
  }
  if (programs_.derivative) {
    derivative_.emplace(programs_.derivative, panel_rows_, keys);
  }
  if (programs_.derivative.reads_score) {
    scores_ = Scratch<T>(panel_rows_, keys);
  }
}

template <class T>
template <class Visit>
void ProgramTiles<T>::for_each_run(Range rows, int64_t key, bool by_lists,
                                   const Visit& visit) const {
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t head = block_.heads.begin + row / block_.queries.size();
    const int64_t query = block_.queries.begin + row % block_.queries.size();
    int64_t count = std::min(rows.end - row, block_.queries.end - query);
    if (by_lists) {
      count = std::min(count, map_.block_queries - query % map_.block_queries);
    }
    visit(core::Place{block_.batch, head, query, key}, row - rows.begin, count);
    row += count;
  }
}

template <class T>
void ProgramTiles<T>::start_block(const Block& block) {
  block_ = block;
  if (!map_) {
    return;
  }
  kinds_.resize(block.rows());
  is_listed_.assign(map_.columns, 0);
  for_each_run({0, block.rows()}, 0, true, [&](core::Place at, int64_t first, int64_t count) {
    const BlockKind* kinds = map_.row(at.batch, at.head, at.query / map_.block_queries);
    std::fill_n(kinds_.begin() + first, count, kinds);
    std::transform(is_listed_.begin(), is_listed_.end(), kinds, is_listed_.begin(),
                   [](uint8_t any, BlockKind kind) { return any | static_cast<uint8_t>(kind); });
  });
}

template <class T>
int64_t ProgramTiles<T>::next_listed(int64_t key) const {
  if (!map_) {
    return key;
  }
  int64_t column = key / map_.block_keys;
  while (column < map_.columns && is_listed_[column] == 0) {
    ++column;
  }
  return std::max(key, column * map_.block_keys);
}

template <class T>
Range ProgramTiles<T>::panel_within(Range rows) const {
  // Panels of small blocks would be too short for the products.
  if (map_ && 2 * map_.block_queries >= panel_rows_ && block_.queries.size() > map_.block_queries) {
    const auto first = kinds_.begin() + rows.begin;
    rows.end = std::find_if(first, first + rows.size(), [&](auto own) { return own != *first; }) -
               kinds_.begin();
  }
  return rows;
}

template <class T>
Range ProgramTiles<T>::first_stretch(Range rows, Range keys) const {
  if (!map_ || keys.empty()) {
    return keys;
  }
  const auto is_listed = [&](int64_t column) {
    return is_listed_[column] != 0 &&
           std::any_of(kinds_.begin() + rows.begin, kinds_.begin() + rows.end,
                       [&](const BlockKind* kinds) { return kinds[column] != BlockKind::Hidden; });
  };
  Range stretch{keys.end, keys.end};
  const Range columns = map_.columns_of(keys);
  for (int64_t column = columns.begin; column < columns.end; ++column) {
    const Range own = map_.keys_of(column).within(keys);
    if (!stretch.empty() && own.begin - stretch.end >= kLeastGap) {
      break;
    }
    stretch = is_listed(column) ? stretch.hull(own) : stretch;
  }
  return stretch.empty() ? stretch
                         : Range{core::round_down(stretch.begin, kProgramLanes), stretch.end};
}

template <class T>
void ProgramTiles<T>::apply(Range rows, Range keys, int64_t tile, Matrix<T> scores) {
  scores = scores.from(0, keys.begin - tile);
  const int64_t width = in_lanes(keys.size());
  if (scores_.data != nullptr) {
    copy_rows<T>(scores, rows.size(), {0, width}, scores_);
  }
  if (score_) {
    for_each_run(rows, keys.begin, false, [&](core::Place corner, int64_t first, int64_t count) {
      score_->run(corner, count, width, scores.from(first), scores.from(first));
    });
  }
  if (map_) {
    for_each_run(rows, keys.begin, true, [&](core::Place corner, int64_t first, int64_t count) {
      hide(corner, count, keys, scores.from(first));
    });
  }
  // The backward pass meets only pairs that the forward pass has checked.
  if (!for_backward_ && (programs_.score.may_fault || programs_.mask.may_fault)) {
    for_each_run(rows, keys.begin, false, [&](core::Place corner, int64_t first, int64_t count) {
      find_faults(corner, count, keys.size(), scores.from(first));
    });
  }
}

/// For rows that share their lists. Neighbouring blocks of one kind are taken together.
template <class T>
void ProgramTiles<T>::hide(core::Place corner, int64_t rows, Range keys, Matrix<T> logits) {
  const BlockKind* kinds = map_.row(corner.batch, corner.head, corner.query / map_.block_queries);
  for (Range columns = map_.columns_of(keys); !columns.empty();) {
    const BlockKind kind = kinds[columns.begin];
    Range alike = map_.keys_of(columns.begin);
    for (++columns.begin; !columns.empty() && kinds[columns.begin] == kind; ++columns.begin) {
      alike.end += map_.block_keys;
    }
    alike = alike.within(keys).shifted(-keys.begin);
    if (kind == BlockKind::Partial && mask_) {
      mask(corner, rows, alike, keys.size(), logits);
    }
    for (int64_t row = 0; kind == BlockKind::Hidden && row < rows; ++row) {
      std::fill_n(logits[row] + alike.begin, alike.size(), -kInfinity<T>);
    }
  }
}

/// `keys` count from the corner. What lies beyond `end` may be overwritten.
template <class T>
void ProgramTiles<T>::mask(core::Place corner, int64_t rows, Range keys, int64_t end,
                           Matrix<T> logits) {
  const Range lanes{core::round_down(keys.begin, kProgramLanes), in_lanes(keys.end)};
  const bool is_ragged = lanes.begin < keys.begin || std::min(lanes.end, end) > keys.end;
  if (is_ragged) {
    copy_rows<T>(logits, rows, lanes, ragged_);
  }
  const Matrix<T> masked = (is_ragged ? Matrix<T>(ragged_) : logits).from(0, lanes.begin);
  corner.key += lanes.begin;
  if (mask_) {
    mask_->run(corner, rows, lanes.size(), masked, masked);
  }
  if (is_ragged) {
    copy_rows<T>(ragged_, rows, keys, logits);
  }
}

template <class T>
void ProgramTiles<T>::find_faults(const core::Place& corner, int64_t rows, int64_t keys,
                                  Matrix<T> logits) const {
  for (int64_t row = 0; row < rows; ++row) {
    const T* first = logits[row];
    UnsignedLike<T> faults = 0;
    for (int64_t key = 0; key < keys; ++key) {
      faults |= core::is_fault(first[key]) ? 1 : 0;
    }
    if (faults != 0) {
      const int64_t key = std::find_if(first, first + keys, core::is_fault<T>) - first;
      throw core::ProgramFault{{corner.batch, corner.head, corner.query + row, corner.key + key}};
    }
  }
}

template <class T>
void ProgramTiles<T>::differentiate(Range rows, Range keys, int64_t tile, Matrix<T> gradient,
                                    double* const* sums) {
  if (!derivative_) {
    return;
  }
  gradient = gradient.from(0, keys.begin - tile);
  const int64_t width = in_lanes(keys.size());
  for (int64_t row = 0; width > keys.size() && row < rows.size(); ++row) {
    std::fill(gradient[row] + keys.size(), gradient[row] + width, T{0});
  }
  for_each_run(rows, keys.begin, false, [&](core::Place corner, int64_t first, int64_t count) {
    derivative_->run(corner, count, width, scores_.from(first), gradient.from(first), sums);
  });
}

template class ProgramTiles<float>;
template class ProgramTiles<double>;

}  // namespace attnops::cpu::ATTNOPS_ISA
