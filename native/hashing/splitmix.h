// Feedmill's random generator. Stored data and saved states rely on its output.
#pragma once

#include <cstdint>

namespace feedmill {

// SplitMix64's output number `index`, from 0. Different indices give different outputs.
inline uint64_t splitmix(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace feedmill
