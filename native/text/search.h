// Finding bytes and line ends in text. A line ends at "\n", "\r\n" or "\r", as in an editor.
#pragma once

#include <string_view>

#include "base/bytes.h"

namespace feedmill {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

inline bool is_line_end(char c) { return c == '\n' || c == '\r'; }
inline bool is_space_or_tab(char c) { return c == ' ' || c == '\t'; }
inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

// The first byte that is `a`, `b` or below `limit`, else `end`. Tests eight bytes at a time.
inline const char* find_special(const char* at, const char* end, char a, char b, uint8_t limit) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  const auto below = [](uint64_t word, uint8_t bound) { return (word - kOnes * bound) & ~word; };
  for (; end - at >= 8; at += 8) {
    const auto word = load<uint64_t>(at);
    const uint64_t found = below(word ^ kOnes * uint8_t(a), 1) |
                           below(word ^ kOnes * uint8_t(b), 1) | below(word, limit);
    // A borrow can set the bits above a true match, but never one below it.
    if (found & kOnes * 0x80) return at + __builtin_ctzll(found & kOnes * 0x80) / 8;
  }
  while (at < end && *at != a && *at != b && uint8_t(*at) >= limit) ++at;
  return at;
}

// The first quote that no backslash escapes, else `end`.
inline const char* unescaped_quote(const char* at, const char* end) {
  while (end - (at = find_special(at, end, '"', '\\', 0)) > 1 && *at == '\\') at += 2;
  return at < end && *at == '"' ? at : end;
}

inline const char* next_line(const char* at, const char* end) {
  at = find_special(at, end, '\n', '\r', 0);
  if (at == end) return end;
  return at + (*at == '\r' && at + 1 < end && at[1] == '\n' ? 2 : 1);
}

inline int64_t count_line_ends(const char* at, const char* end) {
  int64_t count = 0;
  for (; (at = find_special(at, end, '\n', '\r', 0)) < end; at = next_line(at, end)) ++count;
  return count;
}

inline std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_space_or_tab(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space_or_tab(text.back())) text.remove_suffix(1);
  return text;
}

}  // namespace feedmill
