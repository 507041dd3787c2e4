#include "parquet/snappy.h"

namespace feedmill {
namespace {

// With this much room on both sides, an element is moved in whole vectors, past its end.
constexpr ptrdiff_t room = 80;

inline void move_16(uint8_t* to, const uint8_t* from) {
  uint8_t bytes[16];
  std::memcpy(bytes, from, 16);
  std::memcpy(to, bytes, 16);
}

inline bool read_number(const uint8_t*& at, const uint8_t* end, int bytes, size_t& number) {
  if (end - at < bytes) return false;
  number = 0;
  for (int i = 0; i < bytes; ++i) number |= size_t{*at++} << 8 * i;
  return true;
}

bool starts_with_size(const uint8_t*& at, const uint8_t* end, size_t size) {
  uint64_t stated = 0;
  for (int shift = 0; shift < 35 && at < end; shift += 7) {
    stated |= uint64_t(*at & 0x7F) << shift;
    if (*at++ < 0x80) return stated == size;
  }
  return false;
}

// Decodes elements of up to 64 bytes with no branch on their kind, which no CPU could predict.
// Stops before any other element, and near the end of the input or the output.
inline void decompress_short(const uint8_t*& in, const uint8_t* in_end, const uint8_t* first,
                             uint8_t*& out, const uint8_t* out_end) {
  while (in_end - in >= room && out_end - out >= room) {
    const size_t tag = *in, kind = tag & 3, next = load<uint16_t>(in + 1);
    const size_t is_near = -size_t(kind == 1), is_literal = -size_t(kind == 0);
    const size_t length = (tag >> 2 & (~is_near | 7)) + 1 + (is_near & 3);
    const size_t back = (next & (~is_near | 0xFF)) | (tag >> 5 << 8 & is_near);
    const size_t unfit = (back == 0) | (back > size_t(out - first));
    if ((kind == 3) | (is_literal & (length > 60)) | (~is_literal & unfit)) return;
    if (~is_literal & (back < length)) {
      // An overlapping copy. Each move doubles the length of the pattern that is already written.
      const uint8_t* from = out - back;
      for (uint8_t* to = out; to < out + length;) {
        move_16(to, from);
        const size_t ready = to - from;
        from += ready < 16 ? 0 : 16;
        to += ready < 16 ? ready : 16;
      }
    } else {
      const auto* from = reinterpret_cast<const uint8_t*>((uintptr_t(in + 1) & is_literal) |
                                                          ((uintptr_t(out) - back) & ~is_literal));
      move_16(out, from);
      if (length > 16) {
        for (int at = 16; at < 64; at += 16) move_16(out + at, from + at);
      }
    }
    in += 1 + kind + ((1 + (tag >> 2)) & is_literal);
    out += length;
  }
}

}  // namespace

bool snappy_decompress(Span packed, uint8_t* out, size_t size) {
  const uint8_t *in = packed.data, *const in_end = in + packed.size;
  const uint8_t *const first = out, *const out_end = out + size;
  if (!starts_with_size(in, in_end, size)) return false;
  while (true) {
    decompress_short(in, in_end, first, out, out_end);
    if (in == in_end) return out == out_end;
    const int tag = *in++, kind = tag & 3;
    size_t length = (tag >> 2) + 1, back;
    if (kind == 0) {
      if (length > 60) {
        if (!read_number(in, in_end, length - 60, length)) return false;
        ++length;
      }
      if (length > size_t(in_end - in) || length > size_t(out_end - out)) return false;
      std::memcpy(out, in, length);
      in += length;
    } else {
      if (!read_number(in, in_end, 1 << (kind - 1), back)) return false;
      if (kind == 1) {
        length = (tag >> 2 & 7) + 4;
        back |= tag >> 5 << 8;
      }
      if (back == 0 || back > size_t(out - first) || length > size_t(out_end - out)) return false;
      for (size_t i = 0; i < length; ++i) out[i] = (out - back)[i];
    }
    out += length;
  }
}

}  // namespace feedmill
