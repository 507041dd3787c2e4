// Puts a table's values in a vocabulary's order.
#pragma once

#include "vocab/value_table.h"

namespace feedmill {

// The numbers of the first `most` values counted `least` times or more: the most frequent first,
// and ties by value. Byte strings compare as unsigned bytes, which for UTF-8 is by code point.
std::vector<uint32_t> rank_values(const ValueTable& table, int64_t least, uint64_t most,
                                  bool is_signed);

}  // namespace feedmill
