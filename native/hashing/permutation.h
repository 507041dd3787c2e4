// A uniform shuffle from Feedmill's own generator. Stored data and saved states rely on its output.
#pragma once

#include <cstdint>

namespace feedmill {

// Fills `out` with 0 to count - 1, in the order that `key` stands for. `count` is at most 2^32.
void fill_permutation(uint64_t key, uint32_t* out, uint64_t count);

}  // namespace feedmill
