#include "hashing/crc32c.h"

#include <algorithm>
#include <array>

#include "base/cpu.h"

#if defined(FEEDMILL_X86)
#include <immintrin.h>
#define FEEDMILL_CRC __attribute__((target("sse4.2"), flatten))
// Every CPU at the `avx512` level also has this carry-less multiplication.
#define FEEDMILL_FOLD \
  __attribute__((target("sse4.2,avx512f,avx512bw,avx512vbmi2,vpclmulqdq"), flatten))
#elif defined(__aarch64__) && defined(__clang__)
#include <arm_acle.h>
#define FEEDMILL_CRC __attribute__((target("crc"), flatten))
#elif defined(__aarch64__)
#include <arm_acle.h>
#define FEEDMILL_CRC __attribute__((target("+crc"), flatten))
#endif

namespace feedmill {
namespace {

constexpr uint32_t kPolynomial = 0x82f63b78;
constexpr size_t kStripe = 2048;

using Table = std::array<uint32_t, 256>;

// Entry [k][b] is the register after byte b and k zero bytes.
const std::array<Table, 8> kByteTables = [] {
  std::array<Table, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t state = byte;
    for (int bit = 0; bit < 64; ++bit) {
      state = (state >> 1) ^ (state & 1 ? kPolynomial : 0);
      if (bit % 8 == 7) tables[bit / 8][byte] = state;
    }
  }
  return tables;
}();

struct Software {
  static uint32_t byte(uint32_t state, uint8_t value) {
    return (state >> 8) ^ kByteTables[0][(state ^ value) & 0xff];
  }
  static uint32_t word(uint32_t state, uint64_t value) {
    value ^= state;
    uint32_t next = 0;
    for (int i = 0; i < 8; ++i) next ^= kByteTables[7 - i][(value >> (8 * i)) & 0xff];
    return next;
  }
};

// The register is linear in its bits, so four look-ups carry it over a stripe of zeros.
const std::array<Table, 4> kStripeTables = [] {
  std::array<Table, 4> tables{};
  for (int bit = 0; bit < 32; ++bit) {
    uint32_t state = 1u << bit;
    for (size_t i = 0; i < kStripe; i += 8) state = Software::word(state, 0);
    for (int byte = 0; byte < 256; ++byte) {
      if (byte >> (bit % 8) & 1) tables[bit / 8][byte] ^= state;
    }
  }
  return tables;
}();

inline uint32_t skip_stripe(uint32_t state) {
  uint32_t next = 0;
  for (int i = 0; i < 4; ++i) next ^= kStripeTables[i][(state >> (8 * i)) & 0xff];
  return next;
}

// Multiplies polynomials modulo the CRC's. As in the register, the top bit is x^0.
constexpr uint32_t product(uint32_t a, uint32_t b) {
  uint32_t sum = 0;
  for (; a; a <<= 1, b = (b >> 1) ^ (b & 1 ? kPolynomial : 0)) sum ^= a >> 31 ? b : 0;
  return sum;
}

constexpr uint32_t x_to_the(uint64_t exponent) {
  uint32_t power = 1u << 31;
  for (uint32_t square = 1u << 30; exponent; exponent >>= 1, square = product(square, square)) {
    if (exponent & 1) power = product(power, square);
  }
  return power;
}

// A CRC instruction takes three cycles, but one can start each cycle, so three streams run at once.
template <typename Step>
inline void advance_three(const uint8_t* const (&data)[3], size_t size, uint32_t (&state)[3]) {
  for (size_t at = 0; at < size; at += 8) {
    for (int i = 0; i < 3; ++i) state[i] = Step::word(state[i], load<uint64_t>(data[i] + at));
  }
}

template <typename Step>
inline uint32_t advance(uint32_t state, const uint8_t* data, size_t size) {
  for (; size >= 3 * kStripe; data += 3 * kStripe, size -= 3 * kStripe) {
    uint32_t stripes[3] = {state, 0, 0};
    advance_three<Step>({data, data + kStripe, data + 2 * kStripe}, kStripe, stripes);
    state = skip_stripe(skip_stripe(stripes[0]) ^ stripes[1]) ^ stripes[2];
  }
  for (; size >= 8; data += 8, size -= 8) state = Step::word(state, load<uint64_t>(data));
  for (; size > 0; ++data, --size) state = Step::byte(state, *data);
  return state;
}

// Entry k is the register that k zero bytes turn into the usual start, of all ones.
constexpr std::array<uint32_t, 64> kStatesBeforeZeros = [] {
  std::array<uint32_t, 64> states{};
  uint32_t state = ~0u;
  for (uint32_t& each : states) {
    each = state;
    for (int bit = 0; bit < 8; ++bit)
      state = state >> 31 ? (state ^ kPolynomial) << 1 | 1 : state << 1;
  }
  return states;
}();

// From the start. Zeros in front make the span whole words, which spares a loop over its last
// bytes.
template <typename Step>
inline uint32_t advance_short(Span span) {
  if (span.size < 8) return advance<Step>(~0u, span.data, span.size);
  const size_t zeros = -span.size % 8;
  uint32_t state = Step::word(kStatesBeforeZeros[zeros], load<uint64_t>(span.data) << 8 * zeros);
  for (size_t at = 8 - zeros; at < span.size; at += 8) {
    state = Step::word(state, load<uint64_t>(span.data + at));
  }
  return state;
}

template <typename Step>
inline void checksum_each(const Span* spans, size_t count, uint32_t* checksums) {
  for (; count >= 3; spans += 3, checksums += 3, count -= 3) {
    const size_t shared = std::min({spans[0].size, spans[1].size, spans[2].size}) / 8 * 8;
    uint32_t state[3] = {~0u, ~0u, ~0u};
    advance_three<Step>({spans[0].data, spans[1].data, spans[2].data}, shared, state);
    for (int i = 0; i < 3; ++i) {
      checksums[i] = ~advance<Step>(state[i], spans[i].data + shared, spans[i].size - shared);
    }
  }
  for (size_t i = 0; i < count; ++i)
    checksums[i] = ~advance<Step>(~0u, spans[i].data, spans[i].size);
}

#if defined(FEEDMILL_CRC)
struct Hardware {
#if defined(FEEDMILL_X86)
  FEEDMILL_CRC static uint32_t byte(uint32_t state, uint8_t v) { return _mm_crc32_u8(state, v); }
  FEEDMILL_CRC static uint32_t word(uint32_t state, uint64_t v) { return _mm_crc32_u64(state, v); }
#else
  FEEDMILL_CRC static uint32_t byte(uint32_t state, uint8_t v) { return __crc32cb(state, v); }
  FEEDMILL_CRC static uint32_t word(uint32_t state, uint64_t v) { return __crc32cd(state, v); }
#endif
};

FEEDMILL_CRC uint32_t advance_in_hardware(uint32_t state, const uint8_t* data, size_t size) {
  return advance<Hardware>(state, data, size);
}

FEEDMILL_CRC void checksum_each_in_hardware(const Span* spans, size_t count, uint32_t* checksums) {
  checksum_each<Hardware>(spans, count, checksums);
}
#endif

#if defined(FEEDMILL_FOLD)
constexpr size_t kFoldBytes = 256;
constexpr size_t kLeastFolded = 4 * kFoldBytes, kLeastShortFolded = 128;
constexpr int kXorOfThree = 0x96;

// Folds the first 256 bytes onto the next 256 by carry-less multiplication, which preserves the
// checksum, until few are left. That is about three times as fast as the CRC instruction.
FEEDMILL_FOLD uint32_t advance_by_folding(uint32_t state, const uint8_t* data, size_t size) {
  // A 16-byte lane's first word lies 64 bits further back, and the instruction adds 33 powers.
  constexpr uint32_t first = x_to_the(8 * kFoldBytes + 64 - 33);
  constexpr uint32_t second = x_to_the(8 * kFoldBytes - 33);
  const __m512i factors = _mm512_set4_epi64(second, first, second, first);
  __m512i held[4];
  for (int i = 0; i < 4; ++i) held[i] = _mm512_loadu_si512(data + 64 * i);
  held[0] = _mm512_xor_si512(held[0], _mm512_maskz_set1_epi32(1, state));
  size_t at = kFoldBytes;
  for (; at + kFoldBytes <= size; at += kFoldBytes) {
    for (int i = 0; i < 4; ++i) {
      held[i] = _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(held[i], factors, 0x00),
                                          _mm512_clmulepi64_epi128(held[i], factors, 0x11),
                                          _mm512_loadu_si512(data + at + 64 * i), kXorOfThree);
    }
  }
  uint8_t folded[kFoldBytes];
  for (int i = 0; i < 4; ++i) _mm512_storeu_si512(folded + 64 * i, held[i]);
  return advance<Hardware>(advance<Hardware>(0, folded, kFoldBytes), data + at, size - at);
}

// Folds a short span 64 bytes at a time. The CPU overlaps one span's steps with the next one's.
// Zeros in front change nothing, so the span is lined up at its end, and no branch depends on its
// last bytes.
FEEDMILL_FOLD inline uint32_t checksum_by_short_folds(Span span) {
  constexpr uint32_t first = x_to_the(8 * 64 + 64 - 33), second = x_to_the(8 * 64 - 33);
  const __m512i factors = _mm512_set4_epi64(second, first, second, first);
  const size_t zeros = -span.size % 64;
  __m512i held = _mm512_maskz_expand_epi8(~0ull << zeros, _mm512_loadu_si512(span.data));
  held ^= _mm512_maskz_set1_epi32(1, kStatesBeforeZeros[zeros]);
  for (size_t at = 64 - zeros; at < span.size; at += 64) {
    held = _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(held, factors, 0x00),
                                     _mm512_clmulepi64_epi128(held, factors, 0x11),
                                     _mm512_loadu_si512(span.data + at), kXorOfThree);
  }
  uint8_t folded[64];
  _mm512_storeu_si512(folded, held);
  return ~advance<Hardware>(0, folded, sizeof folded);
}

FEEDMILL_FOLD void checksum_each_by_folding(const Span* spans, size_t count, uint32_t* checksums) {
  for (size_t i = 0; i < count; ++i) {
    const auto [data, size] = spans[i];
    checksums[i] = size >= 2 * kLeastFolded    ? crc32c(data, size)
                   : size >= kLeastShortFolded ? checksum_by_short_folds(spans[i])
                                               : ~advance_short<Hardware>(spans[i]);
  }
}
#endif

}  // namespace

uint32_t crc32c(const uint8_t* data, size_t size, uint32_t crc) {
#if defined(FEEDMILL_FOLD)
  if (size >= kLeastFolded && cpu_has(Instructions::avx512)) {
    return ~advance_by_folding(~crc, data, size);
  }
#endif
#if defined(FEEDMILL_CRC)
  if (cpu_has(Instructions::crc)) return ~advance_in_hardware(~crc, data, size);
#endif
  return ~advance<Software>(~crc, data, size);
}

uint32_t crc32c_joined(uint32_t first, uint32_t second, uint64_t second_size) {
  return product(first, x_to_the(8 * second_size)) ^ second;
}

void crc32c_each(const Span* spans, size_t count, uint32_t* checksums) {
#if defined(FEEDMILL_FOLD)
  if (cpu_has(Instructions::avx512)) return checksum_each_by_folding(spans, count, checksums);
#endif
#if defined(FEEDMILL_CRC)
  if (cpu_has(Instructions::crc)) return checksum_each_in_hardware(spans, count, checksums);
#endif
  checksum_each<Software>(spans, count, checksums);
}

}  // namespace feedmill
