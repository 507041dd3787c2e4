#include "rows/exact_numbers.h"

#include <cmath>
#include <limits>
#include <type_traits>

#include "base/cpu.h"
#include "base/numbers.h"

namespace feedmill {
namespace {

template <typename From, typename To>
inline bool convert_all(const From* __restrict from, To* __restrict to, int64_t count) {
  int faults = 0;
  for (int64_t i = 0; i < count; ++i) faults |= !convert(from[i], to[i]);
  return !faults;
}

#if defined(FEEDMILL_X86)
template <typename From, typename To>
FEEDMILL_AVX512 bool convert_all_avx512(const From* from, To* to, int64_t count) {
  return convert_all(from, to, count);
}

template <typename From, typename To>
FEEDMILL_AVX2 bool convert_all_avx2(const From* from, To* to, int64_t count) {
  return convert_all(from, to, count);
}
#endif

template <typename From, typename To>
bool convert_quickly(const From* from, To* to, int64_t count) {
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx512)) return convert_all_avx512(from, to, count);
  if (cpu_has(Instructions::avx2)) return convert_all_avx2(from, to, count);
#endif
  return convert_all(from, to, count);
}

// The first bad row, or -1.
template <typename From, typename To>
int64_t convert_column(const ArrowView& column, To* to) {
  const int64_t rows = column.length();
  const Bitmap valid = column.validity();
  if constexpr (std::is_same_v<From, bool>) {
    const Bitmap bits = column.bitmap(1);
    for (int64_t i = 0; i < rows; ++i) {
      if (!valid[i]) return i;
      to[i] = bits[i];
    }
  } else {
    const From* from = column.values<From>();
    const bool exact = convert_quickly(from, to, rows);
    if (exact && !valid.bits) return -1;
    for (int64_t i = 0; i < rows; ++i) {
      if (valid[i]) {
        if (!exact && !convert(from[i], to[i])) return i;
      } else if constexpr (is_float<From> && is_float<To>) {
        to[i] = std::numeric_limits<To>::quiet_NaN();
      } else {
        return i;
      }
    }
  }
  return -1;
}

}  // namespace

int size_of_kind(char kind) {
  return visit_kind(kind, [](auto number) { return int{sizeof(number)}; });
}

ExactNumbers exact_numbers(const ArrowView& column, char kind) {
  if (!column.is_one_of("bcCsSiIlLfg")) column.refuse();
  ExactNumbers numbers;
  visit_kind(column.format()[0], [&](auto from) {
    using From = decltype(from);
    if (column.format()[0] == kind && kind != 'b' && !column.validity().bits) {
      numbers.data = reinterpret_cast<const uint8_t*>(column.values<From>());
      return;
    }
    numbers.owned.reset(new uint8_t[column.length() * size_of_kind(kind)]);
    numbers.data = numbers.owned.get();
    numbers.bad_row = visit_kind(kind, [&](auto to) {
      return convert_column<From>(column, reinterpret_cast<decltype(to)*>(numbers.owned.get()));
    });
  });
  return numbers;
}

}  // namespace feedmill
