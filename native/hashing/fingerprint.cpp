#include "hashing/fingerprint.h"

#include <charconv>
#include <utility>

namespace feedmill {
namespace {

// The constants and the order of operations define the function, and can never change.
constexpr uint64_t kPrime0 = 0xc3a5c85c97cb3127;
constexpr uint64_t kPrime1 = 0xb492b66fbe98f273;
constexpr uint64_t kPrime2 = 0x9ae16a3b2f90404f;

inline uint64_t word(const uint8_t* at) { return load<uint64_t>(at); }
inline uint64_t rotate(uint64_t value, int bits) {
  return (value >> bits) | (value << (64 - bits));
}
inline uint64_t shift_mix(uint64_t value) { return value ^ (value >> 47); }

inline uint64_t combine(uint64_t left, uint64_t right, uint64_t factor) {
  return shift_mix((right ^ shift_mix((left ^ right) * factor)) * factor) * factor;
}

uint64_t up_to_16_bytes(const uint8_t* data, size_t size) {
  const uint64_t factor = kPrime2 + 2 * size;
  if (size >= 8) {
    const uint64_t head = word(data) + kPrime2;
    const uint64_t tail = word(data + size - 8);
    return combine(rotate(tail, 37) * factor + head, (rotate(head, 25) + tail) * factor, factor);
  }
  if (size >= 4) {
    const uint64_t head = load<uint32_t>(data);
    return combine(size + (head << 3), load<uint32_t>(data + size - 4), factor);
  }
  if (size == 0) return kPrime2;
  const uint64_t front = data[0] + (data[size / 2] << 8);
  const uint64_t back = size + (data[size - 1] << 2);
  return shift_mix((front * kPrime2) ^ (back * kPrime0)) * kPrime2;
}

uint64_t up_to_64_bytes(const uint8_t* data, size_t size) {
  const uint64_t factor = kPrime2 + 2 * size;
  const uint8_t* end = data + size;
  const uint64_t head = word(data) * (size <= 32 ? kPrime1 : kPrime2);
  const uint64_t second = word(data + 8);
  const uint64_t tail = word(end - 8) * factor;
  const uint64_t spread = rotate(head + second, 43) + rotate(tail, 30) + word(end - 16) * kPrime2;
  const uint64_t outer = combine(spread, head + rotate(second + kPrime2, 18) + tail, factor);
  if (size <= 32) return outer;

  const uint64_t third = word(data + 16) * factor;
  const uint64_t fourth = word(data + 24);
  const uint64_t early = (spread + word(end - 32)) * factor;
  const uint64_t late = (outer + word(end - 24)) * factor;
  return combine(rotate(third + fourth, 43) + rotate(early, 30) + late,
                 third + rotate(fourth + head, 18) + early, factor);
}

struct Lane {
  uint64_t low = 0, high = 0;
};

inline Lane absorb_32_bytes(const uint8_t* data, uint64_t low, uint64_t high) {
  const uint64_t started = low + word(data);
  const uint64_t summed = started + word(data + 8) + word(data + 16);
  const uint64_t last = word(data + 24);
  return {summed + last, rotate(high + started + last, 21) + rotate(summed, 44) + started};
}

struct LongState {
  uint64_t x, y, z;
  Lane front, back;

  void absorb_64_bytes(const uint8_t* data, uint64_t factor, uint64_t weight) {
    x = (rotate(x + y + front.low + word(data + 8), 37) * factor) ^ (back.high * weight);
    y = rotate(y + front.high + word(data + 48), 42) * factor + front.low * weight +
        word(data + 40);
    z = rotate(z + back.low, 33) * factor;
    front = absorb_32_bytes(data, front.high * factor, x + back.low);
    back = absorb_32_bytes(data + 32, z + back.high, y + word(data + 16));
    std::swap(x, z);
  }
};

uint64_t over_64_bytes(const uint8_t* data, size_t size) {
  constexpr uint64_t kSeed = 81;
  constexpr uint64_t kStart = kSeed * kPrime1 + 113;
  LongState state{
      kSeed * kPrime2 + word(data), kStart, shift_mix(kStart * kPrime2 + 113) * kPrime2, {}, {}};
  for (size_t at = 0; at + 64 < size; at += 64) state.absorb_64_bytes(data + at, kPrime1, 1);

  // The last 64 bytes go in once more, and may overlap the block before.
  const uint64_t factor = kPrime1 + 2 * (state.z & 0xff);
  state.back.low += (size - 1) % 64;
  state.front.low += state.back.low;
  state.back.low += state.front.low;
  state.absorb_64_bytes(data + size - 64, factor, 9);
  return combine(
      combine(state.front.low, state.back.low, factor) + shift_mix(state.y) * kPrime0 + state.z,
      combine(state.front.high, state.back.high, factor) + state.x, factor);
}

}  // namespace

uint64_t fingerprint64(const uint8_t* data, size_t size) {
  if (size <= 16) return up_to_16_bytes(data, size);
  return size <= 64 ? up_to_64_bytes(data, size) : over_64_bytes(data, size);
}

void hash_to_buckets(const ArrowView& values, uint64_t buckets, int64_t* out) {
  if (buckets == 0) throw std::invalid_argument("buckets must be positive");
  const int64_t count = values.length();
  const bool are_bytes = visit_bytes(values, [&](auto get) {
    for (int64_t i = 0; i < count; ++i) out[i] = fingerprint64(get(i).data, get(i).size) % buckets;
  });
  if (are_bytes) return;
  const bool known = visit_integers(values, [&](const auto* numbers) {
    char text[24];
    for (int64_t i = 0; i < count; ++i) {
      const char* end = std::to_chars(text, text + sizeof text, numbers[i]).ptr;
      out[i] = fingerprint64(reinterpret_cast<const uint8_t*>(text), end - text) % buckets;
    }
  });
  if (!known) values.refuse();
}

}  // namespace feedmill
