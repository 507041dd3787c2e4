// Unaligned little-endian loads and stores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace feedmill {

struct Span {
  const uint8_t* data;
  size_t size;
};

template <typename T>
inline T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
inline void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

}  // namespace feedmill
