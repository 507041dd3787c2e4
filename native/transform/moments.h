// The count, the sum and the sum of squares of some numbers, with no rounding at all. So no order
// of adding changes them, and nothing is lost when they cancel.
#pragma once

#include "base/arrow_view.h"

namespace feedmill {

class Moments {
 public:
  // Of the values that are some whole number times 2^exponent: the sums of those whole numbers.
  struct Sums {
    __int128 values = 0;
    unsigned __int128 squares_low = 0, squares_high = 0;  // of the squares' two 64-bit halves
  };

  // Skips nulls and NaN. An infinity is a ValueFault.
  void add(const ArrowView& values);

  int64_t count() const { return count_; }
  int first_exponent() const { return first_exponent_; }
  const std::vector<Sums>& by_exponent() const { return sums_; }

 private:
  void add(bool is_negative, uint64_t magnitude, int exponent);

  int64_t count_ = 0;
  int first_exponent_ = 0;
  std::vector<Sums> sums_;
};

}  // namespace feedmill
