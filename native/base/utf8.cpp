#include "base/utf8.h"

#include "base/bytes.h"

namespace feedmill {
namespace {

// The length of the multibyte character at `at`, or 0 if no valid one starts there.
int multibyte_length(const uint8_t* at, ptrdiff_t left) {
  const uint8_t lead = at[0];
  const int length = lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf5 ? 4 : 0;
  if (length == 0 || length > left) return 0;
  const uint8_t least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const uint8_t most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  if (at[1] < least || at[1] > most) return 0;
  for (int i = 2; i < length; ++i) {
    if ((at[i] & 0xc0) != 0x80) return 0;
  }
  return length;
}

}  // namespace

Utf8Counts count_utf8(std::string_view text) {
  Utf8Counts counts;
  const auto* at = reinterpret_cast<const uint8_t*>(text.data());
  const uint8_t* const end = at + text.size();
  while (at < end) {
    if (end - at >= 16 && !((load<uint64_t>(at) | load<uint64_t>(at + 8)) & 0x8080808080808080)) {
      at += 16;
      continue;
    }
    while (at < end && *at < 0x80) ++at;
    while (at < end && *at >= 0x80) {
      const int length = multibyte_length(at, end - at);
      ++(length ? counts.non_ascii : counts.invalid);
      at += length ? length : 1;
    }
  }
  return counts;
}

}  // namespace feedmill
