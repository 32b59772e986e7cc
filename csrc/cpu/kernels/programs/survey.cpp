// create_block_mask: runs a mask over every pair, a small tile at a time, and keeps one byte a
// block.
#include <map>
#include <mutex>
#include <numeric>

#include "core/arithmetic.h"
#include "cpu/execute.h"
#include "cpu/kernels/passes.h"
#include "cpu/kernels/programs/interpreter.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

class Surveyor {
 public:
  explicit Surveyor(const core::BlockSurvey& survey)
      : survey_(survey), mask_(survey.mask, kRows, kKeys), zeros_(1, kKeys), logits_(kRows, kKeys) {
    clear<float>(zeros_, 1);
  }

  /// One of the map's all_rows().
  void run(int64_t number) {
    const core::BlockMap& map = survey_.blocks;
    const int64_t row = number % map.rows;
    core::Place corner{number / map.rows / map.heads, number / map.rows % map.heads, 0, 0};
    const Range queries = map.queries_of(row).within({0, survey_.queries});
    shown_.assign(map.columns, 0);
    for (corner.key = 0; corner.key < survey_.keys; corner.key += kKeys) {
      const Range keys = Range{0, kKeys}.shifted(corner.key).within({0, survey_.keys});
      int32_t shown_rows[kKeys] = {};
      for (corner.query = queries.begin; corner.query < queries.end; corner.query += kRows) {
        count(corner, std::min(kRows, queries.end - corner.query), keys.size(), shown_rows);
      }
      const Range columns = map.columns_of(keys);
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        const Range own = map.keys_of(column).within(keys).shifted(-keys.begin);
        shown_[column] =
            std::accumulate(shown_rows + own.begin, shown_rows + own.end, shown_[column]);
      }
    }
    // As in PyTorch, a block that reaches past the end is never full.
    std::ranges::transform(shown_, map.row(corner.batch, corner.head, row), [&](int64_t pairs) {
      if (pairs == map.block_queries * map.block_keys) {
        return core::BlockKind::Full;
      }
      return pairs > 0 ? core::BlockKind::Partial : core::BlockKind::Hidden;
    });
  }

 private:
  static constexpr int64_t kRows = 16;
  static constexpr int64_t kKeys = 512;

  void count(const core::Place& corner, int64_t rows, int64_t keys, int32_t* shown_rows) {
    mask_.run<float>(corner, rows, core::round_up(keys, kProgramLanes), {zeros_.data, 0}, logits_);
    for (int64_t row = 0; row < rows; ++row) {
      const float* logits = logits_[row];
      uint32_t faults = 0;
      for (int64_t key = 0; key < keys; ++key) {
        shown_rows[key] += logits[key] == 0 ? 1 : 0;
        faults |= core::is_fault(logits[key]) ? 1 : 0;
      }
      if (faults != 0) {
        const int64_t key = std::find_if(logits, logits + keys, core::is_fault<float>) - logits;
        throw core::ProgramFault{{corner.batch, corner.head, corner.query + row, corner.key + key}};
      }
    }
  }

  const core::BlockSurvey& survey_;
  Interpreter mask_;
  Scratch<float> zeros_, logits_;
  std::vector<int64_t> shown_;  // the visible pairs of each block of the row
};

}  // namespace

void survey_blocks(const core::BlockSurvey& survey) {
  const core::BlockMap& map = survey.blocks;
  const double pairs = static_cast<double>(map.batches * map.heads) *
                       static_cast<double>(survey.queries) * static_cast<double>(survey.keys);
  // The fault of the lowest row is the one to report, whichever thread is first.
  std::mutex mutex;
  std::map<int64_t, core::ProgramFault> faults;
  share_out(map.all_rows(), threads_for(8 * pairs), [&](Range rows) {
    Surveyor surveyor(survey);
    try {
      for (int64_t number = rows.begin; number < rows.end; ++number) {
        surveyor.run(number);
      }
    } catch (const core::ProgramFault& fault) {
      const std::scoped_lock lock(mutex);
      faults.emplace(rows.begin, fault);
    }
  });
  if (!faults.empty()) {
    throw core::ProgramFault(faults.begin()->second);
  }
}

}  // namespace attnops::cpu::ATTNOPS_ISA
