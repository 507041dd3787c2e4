// Finds how a Parquet column's decoded bytes are spread over its rows, at any depth of nesting and
// without decoding its values. A few stored bytes may decode to gigabytes, and the footer does not
// say in which rows.
#pragma once

#include <vector>

#include "parquet/pages.h"

namespace feedmill {

struct LeafShape {
  int size;  // of a value, or 0 for strings
  uint32_t most_repetition, most_definition;
  int64_t levels;
};

// Roughly the memory that the rows take, from after the previous mark up to and including `row`.
struct SizeMark {
  int64_t row, bytes;
};

// A mark for every `step` bytes or more. The marks stop at the first damaged or unsupported page.
std::vector<SizeMark> mark_sizes(ColumnChunk chunk, LeafShape shape, int64_t step);

}  // namespace feedmill
