// Arrow's lists of integers, as rows of tokens.
#pragma once

#include <optional>
#include <vector>

#include "base/arrow_view.h"
#include "rows/sequences.h"

namespace feedmill {

struct IntegerLists {
  Integers items;
  std::vector<int64_t> offsets;  // from 0
};

// Nothing if they are of another type, or have a null.
std::optional<IntegerLists> integer_lists(const ArrowView& array);

// Where the samples of packs start, among all their tokens, and where the last ends. Nothing if a
// length is negative, or a row's do not add up to its tokens.
std::optional<std::vector<int64_t>> sample_offsets(const IntegerLists& lengths,
                                                   const std::vector<int64_t>& rows);

}  // namespace feedmill
