#include "transform/moments.h"

#include "base/numbers.h"
#include "transform/kernels.h"

namespace feedmill {

inline void Moments::add(bool is_negative, uint64_t magnitude, int exponent) {
  if (size_t(exponent - first_exponent_) >= sums_.size()) {
    if (sums_.empty()) first_exponent_ = exponent;
    sums_.insert(sums_.begin(), std::max(0, first_exponent_ - exponent), Sums{});
    first_exponent_ = std::min(first_exponent_, exponent);
    sums_.resize(std::max<size_t>(sums_.size(), exponent - first_exponent_ + 1));
  }
  Sums& sums = sums_[exponent - first_exponent_];
  const auto square = static_cast<unsigned __int128>(magnitude) * magnitude;
  sums.values += (__int128{magnitude} ^ -__int128{is_negative}) + is_negative;
  sums.squares_low += uint64_t(square);
  sums.squares_high += square >> 64;
  ++count_;
}

void Moments::add(const ArrowView& values) {
  const Bitmap valid = values.validity();
  visit_numbers(values, [&](const auto* numbers) {
    for (int64_t i = 0; i < values.length(); ++i) {
      if (!valid[i]) continue;
      if constexpr (is_float<Pointee<decltype(numbers)>>) {
        const double value = numbers[i];
        if (std::isinf(value)) throw ValueFault{i};
        if (std::isnan(value)) continue;
        const uint64_t bits = load<uint64_t>(&value), stored = bits >> 52 & 0x7ff;
        const uint64_t magnitude = bits << 12 >> 12 | uint64_t{stored != 0} << 52;
        // A zero joins the ones, since its own exponent is a thousand away.
        add(bits >> 63, magnitude, magnitude ? std::max<int>(stored, 1) - 1075 : -52);
      } else {
        const __int128 value = numbers[i];
        add(value < 0, value < 0 ? -value : value, 0);
      }
    }
  });
}

}  // namespace feedmill
