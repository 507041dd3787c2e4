// One pass over an array, into a new summary and a counter that continues from earlier arrays.
#pragma once

#include "base/arrow_view.h"
#include "profile/summary.h"

namespace feedmill::profile {

struct ScanTargets {
  Summary& summary;
  ValueCounter& counter;
};

// Booleans, integers and floats. Each number has an int64 key that sorts as it does. A signed
// integer is its own key, and a uint64's is 2^63 less. A float's is its bits as a signed integer,
// with all but the sign bit flipped if it is negative. float16 counts as float32.
void scan_numbers(const ArrowView& values, ScanTargets scan);

// With int32 `indices`, the values are a dictionary's, and none of them is null.
void scan_texts(const ArrowView& values, const ArrowView* indices, ScanTargets scan);

}  // namespace feedmill::profile
