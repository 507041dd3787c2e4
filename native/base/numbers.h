// Arrow's types of number, by their format letters, and exact conversions between them.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <type_traits>

namespace feedmill {

template <typename T>
constexpr bool is_float = std::is_floating_point_v<T>;

template <typename Visit>
auto visit_kind(char kind, Visit visit) {
  switch (kind) {
    case 'b': return visit(bool{});
    case 'c': return visit(int8_t{});
    case 'C': return visit(uint8_t{});
    case 's': return visit(int16_t{});
    case 'S': return visit(uint16_t{});
    case 'i': return visit(int32_t{});
    case 'I': return visit(uint32_t{});
    case 'l': return visit(int64_t{});
    case 'L': return visit(uint64_t{});
    case 'f': return visit(float{});
    case 'g': return visit(double{});
  }
  throw std::invalid_argument("not a kind of number");
}

// Both bounds are zero or powers of two, which every float holds exactly.
template <typename Integer, typename Float>
inline bool in_range(Float value) {
  using Limits = std::numeric_limits<Integer>;
  return (value >= Float(Limits::min())) & (value < Float(Limits::max() / 2 + 1) * 2);
}

// Returns whether it kept the value, or only rounded a fraction to a narrower float. It has no
// branches, so that the loop around it vectorises.
template <typename From, typename To>
inline bool convert(From from, To& to) {
  if constexpr (is_float<From> && is_float<To>) {
    to = To(from);
    // A fraction is below 2^52 and so cannot overflow, and NaN is not whole.
    return (From(to) == from) | (std::nearbyint(from) != from);
  } else if constexpr (is_float<From>) {
    to = To(in_range<To>(from) ? from : 0);
    return From(to) == from;
  } else if constexpr (is_float<To>) {
    to = To(from);
    return From(in_range<From>(to) ? to : 0) == from;
  } else {
    to = To(from);
    return (From(to) == from) & ((to > To{}) == (from > From{}));
  }
}

}  // namespace feedmill
