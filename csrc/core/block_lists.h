#pragma once

#include "core/block_map.h"

// The lists of a BlockMask, and the one rule by which both devices check and read them.
namespace attnops::core {

/// int32 or int64, (batch, head, row, entry). Broadcast axes have stride 0.
struct ListTensor {
  const void* data = nullptr;
  bool is_int64 = false;
  int64_t strides[4] = {};

  ATTNOPS_HOST_DEVICE int64_t at(int64_t batch, int64_t head, int64_t row, int64_t entry) const {
    const int64_t index =
        batch * strides[0] + head * strides[1] + row * strides[2] + entry * strides[3];
    return is_int64 ? static_cast<const int64_t*>(data)[index]
                    : static_cast<const int32_t*>(data)[index];
  }
};

struct BlockList {
  ListTensor counts, columns;  // `counts` has no data if the list is absent
  int64_t width = 0;           // the entries in a row of `columns`
};

struct BlockLists {
  BlockList partial, full;
  BlockMap map;  // all Hidden at first
};

struct ListFault {
  enum Rule : uint8_t { None, Count, Column, Repeat };

  Rule rule = None;
  BlockKind list = BlockKind::Hidden;
  int64_t value = 0;
};

/// Enters the blocks of one of the map's all_rows(), up to the first that breaks a rule.
ATTNOPS_HOST_DEVICE ListFault enter_row(const BlockLists& lists, int64_t number) {
  const BlockMap& map = lists.map;
  const int64_t row = number % map.rows;
  const int64_t head = number / map.rows % map.heads;
  const int64_t batch = number / map.rows / map.heads;
  BlockKind* kinds = map.row(batch, head, row);
  for (int n = 0; n < 2; ++n) {
    const BlockList& list = n == 0 ? lists.partial : lists.full;
    const BlockKind kind = n == 0 ? BlockKind::Partial : BlockKind::Full;
    const int64_t count = list.counts.data != nullptr ? list.counts.at(batch, head, row, 0) : 0;
    if (count < 0 || count > list.width) {
      return {ListFault::Count, kind, count};
    }
    for (int64_t entry = 0; entry < count; ++entry) {
      const int64_t column = list.columns.at(batch, head, row, entry);
      if (column < 0 || column >= map.columns) {
        return {ListFault::Column, kind, column};
      }
      if (kinds[column] != BlockKind::Hidden) {
        return {ListFault::Repeat, kind, column};
      }
      kinds[column] = kind;
    }
  }
  return {};
}

}  // namespace attnops::core
