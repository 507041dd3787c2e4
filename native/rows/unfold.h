// From the rows that rows/fold_layout.h describes, wherever they lie, to columns or to one block.
#pragma once

#include "rows/fold_layout.h"

namespace feedmill::fold {

struct FoldedRow {
  const uint8_t* data;
  uint64_t size : 63;
  uint64_t has_slack : 1;  // kShort bytes past its end may be read
};

struct RowList {
  const FoldedRow* each;
  int64_t count;
};

struct ColumnBuffers {
  uint64_t* validity;
  uint8_t* data;     // whole words for booleans
  uint8_t* offsets;  // of a varying column
  int64_t items;     // of a varying column, as count_items gave them
};

// The items that each column has in all. Throws if a row is not as the layout describes.
std::vector<int64_t> count_items(const FoldLayout& layout, RowList rows);

// The rows must have passed count_items.
void unfold(const FoldLayout& layout, RowList rows, const std::vector<ColumnBuffers>& targets);

[[noreturn]] void throw_damaged();

void join(RowList rows, uint8_t* out);

}  // namespace feedmill::fold
