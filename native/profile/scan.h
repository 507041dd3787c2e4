// One pass over an array, into a new summary and a tally that goes on from earlier arrays.
#pragma once

#include "base/arrow_view.h"
#include "profile/summary.h"

namespace feedmill::profile {

struct Scan {
  Summary& summary;
  Tally& tally;
};

// Booleans, integers and floats. A signed integer is its own key, and a uint64's is 2^63 less.
// A float's is its bits as a signed integer, with all but the sign flipped where that is set.
// Halves count as 32-bit floats.
void scan_numbers(const ArrowView& values, Scan scan);

// With int32 `indices`, the values are a dictionary's, and none of them is null.
void scan_texts(const ArrowView& values, const ArrowView* indices, Scan scan);

}  // namespace feedmill::profile
