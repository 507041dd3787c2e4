// Reads back part of a file that was written past the page cache.
#pragma once

#include <cstdint>

namespace feedmill {

// Reads up to `size` bytes, and gives how many, or else minus errno. A file of `least_direct` bytes
// on a block device bypasses the page cache, if `offset`, `size` and `out` are aligned for that.
int64_t read_range(const char* path, int64_t offset, int64_t size, int64_t least_direct,
                   uint8_t* out);

}  // namespace feedmill
