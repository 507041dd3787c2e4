// Finds where the bytes of a Parquet column lie among its rows, at any depth and without making
// its values. A few stored bytes may stand for gigabytes, and the footer does not say in which
// rows.
#pragma once

#include <vector>

#include "parquet/pages.h"

namespace feedmill {

struct LeafShape {
  int size;  // of a value, or 0 for strings
  uint32_t most_repetition, most_definition;
  int64_t levels;
};

// About what the rows after the last mark take in memory, up to and with this one.
struct SizeMark {
  int64_t row, bytes;
};

// A mark for every `step` bytes or more. They end at anything unusual.
std::vector<SizeMark> mark_sizes(ColumnChunk chunk, LeafShape shape, int64_t step);

}  // namespace feedmill
