// Strict UTF-8: no overlong forms, no surrogates, nothing past U+10FFFF.
#pragma once

#include <cstdint>
#include <string_view>

namespace feedmill {

struct Utf8Counts {
  int64_t non_ascii = 0;  // characters beyond ASCII
  int64_t invalid = 0;    // bytes that belong to no character
};

Utf8Counts count_utf8(std::string_view text);

// Whether all `count` strings are valid UTF-8. String i runs from offsets[i] to offsets[i + 1].
template <typename Offset>
bool are_utf8(const char* data, const Offset* offsets, int64_t count) {
  if (count == 0 || offsets[count] == offsets[0]) return true;
  const Offset end = offsets[count];
  const Utf8Counts counts = count_utf8({data + offsets[0], static_cast<size_t>(end - offsets[0])});
  bool well_formed = counts.invalid == 0;
  // The buffer as a whole may be valid, and yet a character be split between two strings.
  for (int64_t i = 0; counts.non_ascii && i < count; ++i) {
    well_formed &= offsets[i] == end || (data[offsets[i]] & 0xc0) != 0x80;
  }
  return well_formed;
}

}  // namespace feedmill
