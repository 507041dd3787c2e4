#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "profile/scan.h"

namespace feedmill::profile {
namespace {

template <typename Float>
using KeyOf = std::conditional_t<sizeof(Float) == 4, int32_t, int64_t>;

float from_half(uint16_t bits) {
  uint32_t wide = (bits & 0x7fffu) << 13 | (bits & 0x8000u) << 16;
  if ((bits & 0x7c00) == 0x7c00) wide |= 0x7f800000;
  return load<float>(&wide) * 0x1p112f;
}

template <typename Float>
KeyOf<Float> key_of(Float value) {
  value += 0;  // -0 becomes 0
  const auto bits = load<KeyOf<Float>>(&value);
  return bits < 0 ? bits ^ std::numeric_limits<KeyOf<Float>>::max() : bits;
}

// Sums in a fixed number of lanes, so that it vectorises, and rounds the same on every CPU.
template <typename Float>
double sum_of(const Float* values, int count, double unit) {
  constexpr int kLanes = 16;
  double lanes[kLanes] = {}, sum = 0;
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += values[i + lane] * unit;
  }
  for (; i < count; ++i) sum += values[i] * unit;
  for (const double lane : lanes) sum += lane;
  return sum;
}

template <typename Key>
void add_keys(const Key* keys, int count, Key low, Key high, ScanTargets scan) {
  scan.summary.sample.take(count, [=](int i) { return keys[i]; });
  scan.summary.add_keys(keys, count, low, high);
  scan.counter.add_numbers(keys, count, low, high);
}

// False, with nothing done, if any is NaN or infinite.
template <typename Float>
bool add_finite(const Float* values, int count, ScanTargets scan) {
  constexpr Float kInfinity = std::numeric_limits<Float>::infinity();
  constexpr Float kAllWhole = 1 / std::numeric_limits<Float>::epsilon();
  if (count <= 0) return true;
  alignas(64) KeyOf<Float> keys[kChunk];
  for (int i = 0; i < count; ++i) keys[i] = key_of(values[i]);
  const auto [low, high] = range_of(keys, count);
  if (low <= key_of(-kInfinity) || high >= key_of(kInfinity)) return false;

  Summary& summary = scan.summary;
  if (const double sum = sum_of(values, count, 1); std::fabs(sum) < 0x1p950) {
    summary.sum += sum;
  } else {
    summary.huge_sum += sum_of(values, count, 0x1p-64);
  }
  if (!summary.has_fraction) {
    KeyOf<Float> fractions = 0;
    for (int i = 0; i < count; ++i) {
      const Float size = std::fabs(values[i]);
      fractions += (size < kAllWhole) & (size + kAllWhole - kAllWhole != size);
    }
    summary.has_fraction = fractions;
  }
  add_keys(keys, count, low, high, scan);
  return true;
}

template <typename Float>
void add_floats(const Float* values, int count, ScanTargets scan) {
  alignas(64) Float finite[kChunk];
  while (!add_finite(values, count, scan)) {
    int nans = 0, kept = 0;
    for (int i = 0; i < count; ++i) nans += values[i] != values[i];
    each_matching(
        count, [=](int i) { return std::fabs(values[i]) <= std::numeric_limits<Float>::max(); },
        [&](int i) { finite[kept++] = values[i]; });
    scan.summary.nans += nans;
    scan.summary.infinities += count - kept - nans;
    values = finite, count = kept;
  }
}

template <typename Key>
void add_integers(const Key* keys, int count, ScanTargets scan) {
  // Upper and lower halves are summed apart, so that neither sum can overflow its lane.
  constexpr int kHalf = 4 * sizeof(Key);
  Key upper = 0, lower = 0;
  for (int i = 0; i < count; ++i) {
    upper += keys[i] >> kHalf;
    lower += keys[i] & ((Key{1} << kHalf) - 1);
  }
  scan.summary.total += static_cast<__int128>(upper) * (int64_t{1} << kHalf) + lower;
  const auto [low, high] = range_of(keys, count);
  add_keys(keys, count, low, high, scan);
}

// `chunk(start, spare)` gives the floats or keys from `start` that are not null, and their count.
template <typename T, typename Chunk>
void scan_chunks(int64_t length, Chunk chunk, ScanTargets scan) {
  vectorised([&] {
    alignas(64) T spare[kChunk];
    for (int64_t start = 0; start < length; start += kChunk) {
      const auto [values, count] = chunk(start, spare);
      if constexpr (std::is_floating_point_v<T>) {
        add_floats(values, count, scan);
      } else if (count > 0) {
        add_integers(values, count, scan);
      }
    }
  });
}

}  // namespace

void scan_numbers(const ArrowView& values, ScanTargets scan) {
  const auto as_stored = [&](const auto* stored) {
    using T = std::decay_t<decltype(*stored)>;
    const auto chunk = [&](int64_t start, T* spare) {
      return valid_values(values, stored, start, spare);
    };
    scan_chunks<T>(values.length(), chunk, scan);
  };
  const auto converted = [&](auto get) {
    using T = decltype(get(0));
    const auto chunk = [&](int64_t start, T* spare) {
      const auto take = [=](int64_t place, int64_t row) { spare[place] = get(row); };
      return std::pair(spare, each_valid(values.validity(), start, values.length(), take));
    };
    scan_chunks<T>(values.length(), chunk, scan);
  };
  const auto integers = [&](const auto* stored) {
    using T = std::decay_t<decltype(*stored)>;
    if constexpr (sizeof(T) < 4) {
      converted([=](int64_t i) -> int32_t { return stored[i]; });
    } else if constexpr (std::is_unsigned_v<T>) {
      converted(
          [=](int64_t i) -> int64_t { return stored[i] ^ uint64_t { sizeof(T) == 8 } << 63; });
    } else {
      as_stored(stored);
    }
  };
  if (values.is_one_of("b")) {
    converted([bits = values.bitmap(1)](int64_t i) -> int32_t { return bits[i]; });
  } else if (values.is_one_of("e")) {
    converted([stored = values.values<uint16_t>()](int64_t i) { return from_half(stored[i]); });
  } else if (values.is_one_of("f")) {
    as_stored(values.values<float>());
  } else if (values.is_one_of("g")) {
    as_stored(values.values<double>());
  } else if (!visit_integers(values, integers)) {
    values.refuse();
  }
}

}  // namespace feedmill::profile
