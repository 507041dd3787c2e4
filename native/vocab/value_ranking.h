// Puts a table's values in a vocabulary's order.
#pragma once

#include "vocab/value_table.h"

namespace feedmill {

// The numbers of the first `most` values counted `least` times or more: the most frequent first,
// and ties by value. Byte strings compare as unsigned bytes, which for UTF-8 is by code point.
std::vector<uint32_t> rank_values(const ValueTable& table, int64_t least, uint64_t most,
                                  bool is_signed);

// Values in that order, with their counts.
struct Ranking {
  int64_t size;
  uint64_t* words;  // the integers, or else size + 1 offsets into `bytes`
  uint8_t* bytes;
  int64_t* counts;
};

// Fills `out` with the first of two rankings that have no value in common.
void merge_rankings(const Ranking& a, const Ranking& b, bool holds_bytes, bool is_signed,
                    const Ranking& out);

}  // namespace feedmill
