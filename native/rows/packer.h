// Turns columns of numbers into records, so that fetching a row at random costs one cache miss
// or a few, and not one for each column.
//
// A record holds each group's values side by side, with no padding. They are cut to the fewest
// bytes from which sign extension restores the bits of every value in the group, whatever its type.
#pragma once

#include <cstdint>
#include <vector>

namespace feedmill {

struct ColumnGroup {
  std::vector<const uint8_t*> columns;
  int size;  // of a value in `columns`: 1, 2, 4 or 8
};

// Calls `visit` with a signed integer of that many bytes.
template <typename Visit>
inline void visit_size(int size, Visit visit) {
  switch (size) {
    case 1: return visit(int8_t{});
    case 2: return visit(int16_t{});
    case 4: return visit(int32_t{});
    default: return visit(int64_t{});
  }
}

int narrowest_width(const ColumnGroup& group, int64_t rows);

// Writes the group's values of row i at out + i * stride.
void pack_group(const ColumnGroup& group, int width, int64_t rows, uint8_t* out, int64_t stride);

}  // namespace feedmill
