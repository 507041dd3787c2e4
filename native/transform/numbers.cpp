#include "base/numbers.h"

#include <algorithm>

#include "base/cpu.h"
#include "transform/kernels.h"

namespace feedmill::kernels {
namespace {

// Our own, since each C library rounds its own way. This takes only operations that IEEE 754 fixes,
// and is good to a few units of a double's last place. `x` must be finite and above -1.
inline double log_of_one_plus(double x) {
  constexpr uint64_t kOne = 0x3ff0000000000000, kRootOfHalf = 0x3fe6a09e667f3bcd;
  constexpr uint64_t kTwoTo52 = 0x4330000000000000;
  const double sum = 1 + x, lost = x - (sum - 1);
  // sum = 2^power * rest, where rest is between the roots of 1/2 and 2.
  const uint64_t shifted = load<uint64_t>(&sum) + (kOne - kRootOfHalf);
  const uint64_t power_bits = shifted >> 52 | kTwoTo52;
  const uint64_t rest_bits = (shifted << 12 >> 12) + kRootOfHalf;
  const double power = load<double>(&power_bits) - (0x1p52 + 1023), rest = load<double>(&rest_bits);
  // log(rest) = 2 * (s + s^3 / 3 + s^5 / 5 + ...)
  const double s = (rest - 1) / (rest + 1), square = s * s;
  double series = 0;
#pragma GCC unroll 10
  for (int odd = 21; odd > 1; odd -= 2) series = (series + 1. / odd) * square;
  return std::copysign(power * 0.6931471805599453 + (2 * s + (2 * s * series + lost / sum)), x);
}

template <typename T>
inline void logs_of(const T* __restrict from, float* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = log_of_one_plus(from[i]);
}

#if defined(FEEDMILL_X86)
template <typename T>
FEEDMILL_AVX2 void logs_with_avx2(const T* from, float* to, int64_t count) {
  logs_of(from, to, count);
}
#endif

template <typename T>
void logs_quickly(const T* from, float* to, int64_t count) {
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx2)) return logs_with_avx2(from, to, count);
#endif
  logs_of(from, to, count);
}

template <typename T>
double centred(T value, double mean) {
  if constexpr (is_float<T> || sizeof(T) < 8) {
    return value - mean;
  } else {
    // Each part has a double of its own.
    return (double(value & ~T{2047}) - mean) + double(value & T{2047});
  }
}

// With no branch on the values, which would be mispredicted half the time.
template <typename T>
int64_t count_up_to(T value, const T* sorted, int64_t size) {
  const T* first = sorted;
  for (; size > 1; size -= size / 2) first += first[size / 2 - 1] <= value ? size / 2 : 0;
  return first - sorted + (size && *first <= value);
}

void require_one_type(const ArrowView& input, const ArrowView& constants, const FlatArray& out) {
  if (input.format() != constants.format() || input.format() != out.view().format()) input.refuse();
}

}  // namespace

Kernel fill_null(const ArrowView& value) {
  if (value.length() != 1) value.refuse();
  return [value](const Inputs& inputs, FlatArray& out) {
    const ArrowView& input = inputs.at(0);
    require_one_type(input, value, out);
    Span fill{};
    if (visit_bytes(value, [&](auto get) { fill = get(0); })) {
      const Bitmap valid = input.validity();
      visit_bytes(input, [&](auto get) {
        for (int64_t i = 0; i < out.length(); ++i) out.append(i, valid[i] ? get(i) : fill);
      });
      return;
    }
    visit_numbers(input, [&](const auto* numbers) {
      using T = Pointee<decltype(numbers)>;
      std::copy_n(numbers, out.length(), out.values<T>());
      each_null(input, [&](int64_t row) { out.values<T>()[row] = *value.values<T>(); });
    });
  };
}

Kernel exact_cast() {
  return [](const Inputs& inputs, FlatArray& out) {
    const Bitmap valid = inputs.at(0).validity();
    visit_numbers(inputs[0], [&](const auto* from) {
      visit_numbers(out.view(), [&](const auto* like) {
        auto* to = out.values<Pointee<decltype(like)>>();
        for (int64_t i = 0; i < out.length(); ++i) {
          if (!convert(from[i], to[i]) && valid[i]) throw ValueFault{i};
        }
      });
    });
    out.set_nulls_of(inputs[0]);
  };
}

Kernel clip(const ArrowView& bounds) {
  if (bounds.length() != 2) bounds.refuse();
  return [bounds](const Inputs& inputs, FlatArray& out) {
    require_one_type(inputs.at(0), bounds, out);
    visit_numbers(inputs[0], [&](const auto* from) {
      using T = Pointee<decltype(from)>;
      const T least = bounds.values<T>()[0], most = bounds.values<T>()[1];
      // NaN fails both tests, and so stays.
      std::transform(from, from + out.length(), out.values<T>(), [=](T value) {
        value = value < least ? least : value;
        return value > most ? most : value;
      });
    });
    out.set_nulls_of(inputs[0]);
  };
}

Kernel log1p() {
  return [](const Inputs& inputs, FlatArray& out) {
    const Bitmap valid = inputs.at(0).validity();
    const int64_t count = out.length();
    float* to = values_as<float>(out, 'f');
    visit_numbers(inputs[0], [&](const auto* from) {
      logs_quickly(from, to, count);
      // Apart, so that the loop of logarithms vectorises.
      for (int64_t i = 0; i < count; ++i) {
        const double value = from[i];
        if (value <= -1 && valid[i]) throw ValueFault{i};
        if (!std::isfinite(value)) to[i] = value;
      }
    });
    out.set_nulls_of(inputs[0]);
  };
}

Kernel normalize(double mean, double mean_rest, double deviation) {
  return [=](const Inputs& inputs, FlatArray& out) {
    const Bitmap valid = inputs.at(0).validity();
    const int64_t count = out.length();
    float* to = values_as<float>(out, 'f');
    visit_numbers(inputs[0], [=](const auto* from) {
      for (int64_t i = 0; i < count; ++i) to[i] = (centred(from[i], mean) - mean_rest) / deviation;
    });
    for (int64_t i = 0; i < count; ++i) {
      if (std::isinf(to[i]) && valid[i]) throw ValueFault{i};
    }
    out.set_nulls_of(inputs[0]);
  };
}

Kernel bucketize(const ArrowView& boundaries) {
  return [boundaries](const Inputs& inputs, FlatArray& out) {
    int64_t* to = values_as<int64_t>(out, 'l');
    visit_numbers(inputs.at(0), [&](const auto* from) {
      using T = Pointee<decltype(from)>;
      using Whole = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
      using Wide = std::conditional_t<is_float<T>, double, Whole>;
      const char* format = is_float<T> ? "g" : std::is_signed_v<T> ? "l" : "L";
      if (!boundaries.is_one_of(format)) boundaries.refuse();
      for (int64_t i = 0; i < out.length(); ++i) {
        to[i] = count_up_to<Wide>(from[i], boundaries.values<Wide>(), boundaries.length());
        if (from[i] != from[i]) out.set_null(i);
      }
    });
    out.set_nulls_of(inputs[0]);
  };
}

}  // namespace feedmill::kernels
