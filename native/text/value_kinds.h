// What a value written as text could be. A column's type follows from the union of these bits.
#pragma once

#include <cstdint>
#include <string_view>

namespace feedmill {

// formats/plaintext/kinds.py has the same bits, in the same order.
enum ValueKind : uint32_t {
  kInteger = 1 << 0,
  kNegative = 1 << 1,
  kInexact = 1 << 2,       // an integer past 2^53, which a float may change
  kUnsigned = 1 << 3,      // an integer past int64, and within uint64
  kFloat = 1 << 4,         // one with no decimal mark: 1e-05, inf
  kPoint = 1 << 5,         // 1.5
  kPointOrGroup = 1 << 6,  // 1.234, which some write for 1234
  kComma = 1 << 7,
  kCommaOrGroup = 1 << 8,
  kNan = 1 << 9,
  kBool = 1 << 10,
  kDate = 1 << 11,
  kLocalTime = 1 << 12,
  kZonedTime = 1 << 13,
  kMillis = 1 << 14,
  kMicros = 1 << 15,
  kNanos = 1 << 16,
  kFarOff = 1 << 17,   // outside the years that nanosecond timestamps can hold
  kId = 1 << 18,       // like a number, but a number would change it: 007, +4930, 12e45678
  kSymbols = 1 << 19,  // text with no letter from A to Z
  kWords = 1 << 20,
  kNullWord = 1 << 21,
  kUntidy = 1 << 22,  // spaces around a value, or quotes around a null
  kList = 1 << 23,
  kObject = 1 << 24,
  // These come with kSymbols or kWords, and show how the column's other values are meant.
  kPointGroups = 1 << 25,  // 1.234,5
  kDayFirst = 1 << 26,     // 13/01/2024
  kMonthFirst = 1 << 27,   // 01/13/2024
  kDayOrMonthFirst = 1 << 28,
};

// 0 unless all of `text` is a number.
uint32_t number_kind(std::string_view text);

// `text` is not empty, and has no spaces around it.
uint32_t value_kind(std::string_view text);

}  // namespace feedmill
