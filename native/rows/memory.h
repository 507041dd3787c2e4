// Memory for windows and batches, which any thread may take or give back without the GIL.
//
// One thread fills it and another drops it. malloc and Arrow's allocator then hand its pages back
// to the kernel, and fresh ones cost more than filling them does. So some is kept for reuse.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace feedmill {

struct Memory {
  std::shared_ptr<uint8_t> data;
  size_t size = 0;

  Memory part(size_t start, size_t stop) const {
    return {{data, data.get() + start}, stop - start};
  }
};

// Starts on a cache line. It shares its allocation with nothing, since the user may keep it.
Memory batch_memory(size_t size);

// For a window's rows, from `least` bytes up to `most`. They are read at random, and on small pages
// nearly every row would cost a walk of the page tables. So on Linux they share a slab of huge
// pages with the thread's other blocks.
Memory block_memory(size_t least, size_t most);

// For a batch that may be larger than a slab, and has one to itself.
Memory whole_slab(size_t size);

}  // namespace feedmill
