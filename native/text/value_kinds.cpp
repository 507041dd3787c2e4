#include "text/value_kinds.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>

#include "text/search.h"

namespace feedmill {
namespace {

using std::string_view;

string_view take_digits(string_view& text) {
  size_t count = 0;
  while (count < text.size() && is_digit(text[count])) ++count;
  const string_view digits(text.data(), count);
  text.remove_prefix(count);
  return digits;
}

bool take(string_view& text, char wanted) {
  if (text.empty() || text.front() != wanted) return false;
  text.remove_prefix(1);
  return true;
}

// The number in the next `count` digits, or -1.
int take_number(string_view& text, size_t count) {
  if (text.size() < count) return -1;
  int number = 0;
  for (size_t i = 0; i < count; ++i) {
    if (!is_digit(text[i])) return -1;
    number = number * 10 + (text[i] - '0');
  }
  text.remove_prefix(count);
  return number;
}

bool take_below(string_view& text, int bound) {
  const int number = take_number(text, 2);
  return number >= 0 && number < bound;
}

uint32_t integer_kind(string_view digits, bool negative) {
  const uint32_t kind = negative ? kInteger | kNegative : kInteger;
  const auto within = [&](string_view most) {
    return digits.size() < most.size() || (digits.size() == most.size() && digits <= most);
  };
  if (within("9007199254740992")) return kind;
  if (within(negative ? "9223372036854775808" : "9223372036854775807")) return kind | kInexact;
  return !negative && within("18446744073709551615") ? kind | kInexact | kUnsigned : kId;
}

// Whether a double holds the number, without making it infinity or zero.
bool is_in_range(string_view whole, string_view fraction, int64_t exponent) {
  if (std::abs(exponent) + whole.size() + fraction.size() < 300) return true;
  // Spelled with no decimal mark, so that the locale cannot matter.
  const std::string digits = std::string(whole).append(fraction);
  const std::string power = std::to_string(exponent - int64_t(fraction.size()));
  const double value = std::strtod((digits + "e" + power).c_str(), nullptr);
  return value == 0 ? exponent == 0 && digits.find_first_not_of('0') == digits.npos
                    : std::isfinite(value);
}

// ISO 8601, as far as Arrow parses it. 0 for anything else.
uint32_t timestamp_kind(string_view text) {
  const int year = take_number(text, 4);
  const int month = take(text, '-') ? take_number(text, 2) : -1;
  const int day = take(text, '-') ? take_number(text, 2) : -1;
  if (year < 1 || month < 1 || month > 12 || day < 1) return 0;
  constexpr int kDays[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
  const bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
  if (day > kDays[month - 1] + (month == 2 && leap)) return 0;
  uint32_t kind = year < 1678 || year > 2261 ? uint32_t{kFarOff} : 0;
  if (text.empty()) return kind | kDate;

  if (!take(text, 'T') && !take(text, ' ')) return 0;
  if (!take_below(text, 24) || !take(text, ':') || !take_below(text, 60)) return 0;
  if (take(text, ':')) {
    if (!take_below(text, 60)) return 0;
    if (take(text, '.')) {
      const size_t places = take_digits(text).size();
      if (places == 0 || places > 9) return 0;
      kind |= places <= 3 ? kMillis : places <= 6 ? kMicros : kNanos;
    }
  }
  if (text.empty()) return kind | kLocalTime;
  if (!take(text, 'Z')) {
    if ((!take(text, '+') && !take(text, '-')) || !take_below(text, 24)) return 0;
    if ((take(text, ':') || !text.empty()) && !take_below(text, 60)) return 0;
  }
  return text.empty() ? kind | kZonedTime : 0;
}

uint32_t word_kind(string_view text) {
  if (text == "true" || text == "false" || text == "True" || text == "False" || text == "TRUE" ||
      text == "FALSE") {
    return kBool;
  }
  if (text == "NaN" || text == "nan" || text == "-nan") return kNan;
  take(text, '-');
  if (text == "inf" || text == "Inf" || text == "Infinity") return kFloat;
  const auto is_letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
  return std::any_of(text.begin(), text.end(), is_letter) ? kWords : kSymbols;
}

// Whether it looks like 1.234,5, with any sign or currency around it.
bool has_point_groups(string_view text) {
  while (!text.empty() && !is_digit(text.front())) text.remove_prefix(1);
  if (take_digits(text).size() > 3 || !take(text, '.')) return false;
  do {
    if (take_digits(text).size() != 3) return false;
  } while (take(text, '.'));
  return take(text, ',') && !take_digits(text).empty() &&
         std::none_of(text.begin(), text.end(), is_digit);
}

// Whether the day or the month comes first, in text that starts like 13/01/ or 1.2. Otherwise 0.
uint32_t order_kind(string_view text) {
  const auto take_part = [&] {
    const int number = take_number(text, 2);
    return number < 0 ? take_number(text, 1) : number;
  };
  const int first = take_part();
  const char mark = first < 1 || first > 31 || text.empty() ? 0 : text.front();
  if (mark != '/' && mark != '.' && mark != '-') return 0;
  text.remove_prefix(1);
  const int second = take_part();
  if (second < 1 || second > 31 || !take(text, mark)) return 0;
  return first > 12 ? kDayFirst : second > 12 ? kMonthFirst : kDayOrMonthFirst;
}

// Such as 1234e567: digits and one "e", and too long to be a number that a person wrote, like 1e6.
bool could_be_hex(string_view text) {
  return text.size() >= 6 && text.find_first_of(".,+-") == text.npos;
}

}  // namespace

uint32_t number_kind(string_view text) {
  const bool negative = take(text, '-');
  const bool plus = !negative && take(text, '+');
  const string_view whole = take_digits(text);
  const bool zero_led = whole.size() > 1 && whole[0] == '0';
  if (text.empty())
    return whole.empty() ? 0 : zero_led || plus ? kId : integer_kind(whole, negative);

  const bool point = take(text, '.');
  const bool comma = !point && take(text, ',');
  const string_view fraction = take_digits(text);
  if (comma ? whole.empty() || fraction.empty() : whole.empty() && fraction.empty()) return 0;
  int64_t exponent = 0;
  const bool scaled = take(text, 'e') || take(text, 'E');
  if (scaled) {
    const bool small = take(text, '-');
    if (!small) take(text, '+');
    const string_view digits = take_digits(text);
    if (digits.empty()) return 0;
    for (const char c : digits) exponent = std::min<int64_t>(exponent * 10 + (c - '0'), 1 << 30);
    if (small) exponent = -exponent;
  }
  if (!text.empty()) return 0;
  if (zero_led || !is_in_range(whole, fraction, exponent)) return kId;
  const bool grouped =
      !scaled && fraction.size() == 3 && !whole.empty() && whole.size() <= 3 && whole[0] != '0';
  if (point) return grouped ? kPointOrGroup : kPoint;
  return !comma ? kFloat : grouped ? kCommaOrGroup : kComma;
}

uint32_t value_kind(string_view text) {
  if (const uint32_t kind = number_kind(text)) {
    return kind == kFloat && could_be_hex(text) ? kId : kind;
  }
  const uint32_t kind = text.size() >= 10 && text[4] == '-' ? timestamp_kind(text) : 0;
  if (kind) return kind;
  const uint32_t word = word_kind(text);
  return word | order_kind(text) | (word == kSymbols && has_point_groups(text) ? kPointGroups : 0u);
}

}  // namespace feedmill
