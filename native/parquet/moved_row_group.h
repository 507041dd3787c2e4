// A footer's row groups, for a larger file in which their pages lie further on.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"

namespace feedmill {

// Each as Thrift, with `shift` added to its offsets. It must have no page index or Bloom filter,
// which hold offsets too.
std::vector<std::string> moved_row_groups(Span footer, int64_t shift);

}  // namespace feedmill
