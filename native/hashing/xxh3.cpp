#include "hashing/xxh3.h"

#include <stdexcept>

#include "base/cpu.h"

namespace feedmill {
namespace {

// The constants and the order of operations define the function.
constexpr uint64_t kSmallPrime1 = 0x9e3779b1, kSmallPrime2 = 0x85ebca77, kSmallPrime3 = 0xc2b2ae3d;
constexpr uint64_t kPrime1 = 0x9e3779b185ebca87, kPrime2 = 0xc2b2ae3d27d4eb4f,
                   kPrime3 = 0x165667b19e3779f9, kPrime4 = 0x85ebca77c2b2ae63,
                   kPrime5 = 0x27d4eb2f165667c5;
constexpr uint64_t kSecret[] = {
    0xbe4ba423396cfeb8, 0x1cad21f72c81017c, 0xdb979083e96dd4de, 0x1f67b3b7a4a44072,
    0x78e5c0cc4ee679cb, 0x2172ffcc7dd05a82, 0x8e2443f7744608b8, 0x4c263a81e69035e0,
    0xcb00c391bb52283c, 0xa32e531b8b65d088, 0x4ef90da297486471, 0xd8acdea946ef1938,
    0x3f349ce33f76faa8, 0x1d4f0bc7c7bbdcf9, 0x3159b4cd4be0518a, 0x647378d9c97e9fc8,
    0xc3ebd33483acc5ea, 0xeb6313faffa081c5, 0x49daf0b751dd0d17, 0x9e68d429265516d3,
    0xfca1477d58be162b, 0xce31d07ad1b8f88f, 0x280416958f3acb45, 0x7e404bbbcafbd7af};

inline uint64_t word(const uint8_t* at) { return load<uint64_t>(at); }
inline uint64_t secret(size_t byte) {
  return word(reinterpret_cast<const uint8_t*>(kSecret) + byte);
}
inline uint64_t secret_pair(size_t byte) { return secret(byte) ^ secret(byte + 8); }
inline uint64_t shift_mix(uint64_t value, int bits) { return value ^ (value >> bits); }

inline Hash128 product(uint64_t left, uint64_t right) {
  const auto whole = static_cast<unsigned __int128>(left) * right;
  return {uint64_t(whole), uint64_t(whole >> 64)};
}

// Of two words, each under its own word of the secret.
inline uint64_t folded_product(uint64_t left, uint64_t right, size_t key) {
  const auto [low, high] = product(left ^ secret(key), right ^ secret(key + 8));
  return low ^ high;
}

inline uint64_t avalanche(uint64_t value) {
  return shift_mix(shift_mix(value, 37) * 0x165667919e3779f9, 32);
}

inline uint64_t xxh64_avalanche(uint64_t value) {
  return shift_mix(shift_mix(shift_mix(value, 33) * kPrime2, 29) * kPrime3, 32);
}

inline Hash128 up_to_3_bytes(const uint8_t* data, size_t size) {
  if (size == 0) return {xxh64_avalanche(secret_pair(64)), xxh64_avalanche(secret_pair(80))};
  const uint32_t joined =
      data[size - 1] | size << 8 | data[0] << 16 | uint32_t{data[size / 2]} << 24;
  const uint32_t swapped = __builtin_bswap32(joined), turned = swapped << 13 | swapped >> 19;
  return {xxh64_avalanche(joined ^ uint32_t(shift_mix(secret(0), 32))),
          xxh64_avalanche(turned ^ uint32_t(shift_mix(secret(8), 32)))};
}

inline Hash128 up_to_8_bytes(const uint8_t* data, size_t size) {
  const uint64_t joined = load<uint32_t>(data) | uint64_t{load<uint32_t>(data + size - 4)} << 32;
  auto [low, high] = product(joined ^ secret_pair(16), kPrime1 + 4 * size);
  high += 2 * low;
  return {shift_mix(shift_mix(low ^ high >> 3, 35) * 0x9fb21c651e98df25, 28), avalanche(high)};
}

inline Hash128 up_to_16_bytes(const uint8_t* data, size_t size) {
  const uint64_t tail = word(data + size - 8), keyed = tail ^ secret_pair(48);
  auto [low, high] = product(word(data) ^ tail ^ secret_pair(32), kPrime1);
  low += uint64_t{size - 1} << 54;
  high += keyed + uint32_t(keyed) * (kSmallPrime2 - 1);
  const Hash128 spread = product(low ^ __builtin_bswap64(high), kPrime2);
  return {avalanche(spread.low), avalanche(spread.high + high * kPrime2)};
}

inline Hash128 up_to_240_bytes(const uint8_t* data, size_t size) {
  uint64_t low = size * kPrime1, high = 0;
  const auto absorb = [&](size_t first, size_t second, size_t key) {
    const uint64_t a = word(data + first), b = word(data + first + 8);
    const uint64_t c = word(data + second), d = word(data + second + 8);
    low = (low + folded_product(a, b, key)) ^ (c + d);
    high = (high + folded_product(c, d, key + 16)) ^ (a + b);
  };
  if (size <= 128) {
    for (int at = (size - 1) / 32 * 16; at >= 0; at -= 16) absorb(at, size - 16 - at, 2 * at);
  } else {
    for (size_t at = 0; at < 128; at += 32) absorb(at, at + 16, at);
    low = avalanche(low);
    high = avalanche(high);
    for (size_t at = 128; at + 32 <= size; at += 32) absorb(at, at + 16, at - 125);
    absorb(size - 16, size - 32, 103);
  }
  return {avalanche(low + high), -avalanche(low * kPrime1 + high * kPrime4 + size * kPrime2)};
}

struct Lanes {
  static constexpr size_t kStripe = 64, kBlock = 16 * kStripe;

  uint64_t lanes[8] = {kSmallPrime3, kPrime1,      kPrime2, kPrime3,
                       kPrime4,      kSmallPrime2, kPrime5, kSmallPrime1};

  // A word is also added to its neighbour's lane. Summing those apart lets the loop be vectorized.
  void absorb(const uint8_t* data, size_t stripes, size_t key) {
    uint64_t products[8] = {}, sums[8] = {};
    for (size_t stripe = 0; stripe < stripes; ++stripe) {
#pragma GCC unroll 1
      for (size_t i = 0; i < 8; ++i) {
        const uint64_t value = word(data + kStripe * stripe + 8 * i);
        const uint64_t keyed = value ^ secret(key + 8 * (stripe + i));
        products[i] += uint32_t(keyed) * (keyed >> 32);
        sums[i] += value;
      }
    }
    for (size_t i = 0; i < 8; ++i) lanes[i] += products[i] + sums[i ^ 1];
  }

  void scramble() {
    for (size_t i = 0; i < 8; ++i) {
      lanes[i] = (shift_mix(lanes[i], 47) ^ secret(128 + 8 * i)) * kSmallPrime1;
    }
  }

  uint64_t merged(uint64_t sum, size_t key) const {
    for (size_t i = 0; i < 8; i += 2) sum += folded_product(lanes[i], lanes[i + 1], key + 8 * i);
    return avalanche(sum);
  }
};

inline Hash128 over_240_bytes(const uint8_t* data, size_t size) {
  Lanes state;
  size_t at = 0;
  for (; at + Lanes::kBlock < size; at += Lanes::kBlock) {
    state.absorb(data + at, Lanes::kBlock / Lanes::kStripe, 0);
    state.scramble();
  }
  state.absorb(data + at, (size - 1 - at) / Lanes::kStripe, 0);
  // The last stripe may overlap the one before.
  state.absorb(data + size - Lanes::kStripe, 1, 121);
  return {state.merged(size * kPrime1, 11), state.merged(~(size * kPrime2), 117)};
}

inline Hash128 hash(const uint8_t* data, size_t size) {
  if (size > 16) return size > 240 ? over_240_bytes(data, size) : up_to_240_bytes(data, size);
  if (size > 8) return up_to_16_bytes(data, size);
  return size > 3 ? up_to_8_bytes(data, size) : up_to_3_bytes(data, size);
}

inline void hash_each(Span data, const int64_t* offsets, size_t count, Hash128* out) {
  for (size_t i = 0; i < count; ++i) {
    const uint64_t start = offsets[i], end = offsets[i + 1];
    if (start > end || end > data.size) {
      throw std::invalid_argument("offsets lead outside the bytes to hash");
    }
    out[i] = hash(data.data + start, end - start);
  }
}

#ifdef FEEDMILL_X86
FEEDMILL_AVX2 void hash_each_avx2(Span data, const int64_t* offsets, size_t count, Hash128* out) {
  hash_each(data, offsets, count, out);
}
#endif

}  // namespace

void xxh3_128(Span data, const int64_t* offsets, size_t count, Hash128* out) {
#ifdef FEEDMILL_X86
  if (cpu_has(Instructions::avx2)) return hash_each_avx2(data, offsets, count, out);
#endif
  hash_each(data, offsets, count, out);
}

}  // namespace feedmill
