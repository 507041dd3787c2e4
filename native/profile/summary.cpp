#include "profile/summary.h"

#include <algorithm>

namespace feedmill::profile {

void Summary::append(Summary&& later) {
  nans += later.nans;
  infinities += later.infinities;
  if (!later.count) return;
  rises += later.rises + (count && last < later.first);
  falls += later.falls + (count && later.first < last);
  if (!count) first = std::move(later.first);
  if (!count || later.low < low) low = std::move(later.low);
  if (!count || high < later.high) high = std::move(later.high);
  last = std::move(later.last);
  count += later.count;
  total += later.total;
  shortest = std::min(shortest, later.shortest);
  longest = std::max(longest, later.longest);
  sum += later.sum;
  huge_sum += later.huge_sum;
  has_fraction |= later.has_fraction;
  sample.append(std::move(later.sample));
}

}  // namespace feedmill::profile
