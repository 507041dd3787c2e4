// Statistics of consecutive values of one column. Summaries are appended in the values' order.
#pragma once

#include "profile/sample.h"

namespace feedmill::profile {

// A number is compared by its key, and a string by its first bytes.
struct Bound {
  int64_t key = 0;
  Excerpt text;

  bool operator<(const Bound& other) const {
    return key < other.key || (key == other.key && text.head < other.text.head);
  }
};

struct Summary {
  explicit Summary(ValueSample empty) : sample(std::move(empty)) {}

  void append(Summary&& later);

  // Counts a chunk's keys, and widens the bounds' keys to take them in.
  template <typename Key>
  void add_keys(const Key* keys, int size, Key least, Key greatest) {
    if (!count) first.key = last.key = low.key = high.key = keys[0];
    const auto [up, down] = rises_and_falls(keys, size);
    count += size;
    rises += up + (keys[0] > last.key);
    falls += down + (keys[0] < last.key);
    last.key = keys[size - 1];
    low.key = std::min<int64_t>(low.key, least);
    high.key = std::max<int64_t>(high.key, greatest);
  }

  int64_t count = 0;  // like all the statistics below, it leaves out nulls, NaNs and infinities
  int64_t nans = 0, infinities = 0;
  int64_t rises = 0, falls = 0;  // from each value to the next
  Bound first, last, low, high;
  __int128 total = 0;  // of integers' keys, or of strings' sizes
  int64_t shortest = INT64_MAX, longest = 0;
  double sum = 0;
  double huge_sum = 0;  // in units of 2^64, so that it cannot overflow
  bool has_fraction = false;
  ValueSample sample;
};

}  // namespace feedmill::profile
