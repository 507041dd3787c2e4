#include "rows/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <new>
#include <utility>

namespace feedmill {
namespace {

constexpr size_t line_bytes = 64, least_kept = 32 << 10;
constexpr size_t slab_bytes = 8 << 20, least_in_slab = 64 << 10;

struct Allocation {
  uint8_t* data;
  size_t size;
};

// Nobody waits for the lock, since after a fork its holder may be gone.
class Spares {
 public:
  Spares(size_t most_bytes, void (*free)(Allocation)) : most_bytes_(most_bytes), free_(free) {}

  // The newest that wastes little, or none.
  Allocation take(size_t size) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return {};
    const auto found = std::find_if(kept_.rbegin(), kept_.rend(), [&](Allocation each) {
      return size <= each.size && each.size <= size + size / 8;
    });
    if (found == kept_.rend()) return {};
    const Allocation taken = *found;
    kept_.erase(std::next(found).base());
    bytes_ -= taken.size;
    return taken;
  }

  void give(Allocation given) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || given.size > most_bytes_) return free_(given);
    kept_.push_back(given);
    for (bytes_ += given.size; bytes_ > most_bytes_; kept_.pop_front()) {
      bytes_ -= kept_.front().size;
      free_(kept_.front());
    }
  }

 private:
  const size_t most_bytes_;
  void (*const free_)(Allocation);
  std::mutex mutex_;
  std::deque<Allocation> kept_;
  size_t bytes_ = 0;
};

// Never destroyed, since memory may be dropped while the process exits.
Spares& spare_batches = *new Spares(128 << 20, [](Allocation each) { std::free(each.data); });

#if defined(__linux__)
Spares& spare_slabs = *new Spares(1 << 30, [](Allocation each) { munmap(each.data, each.size); });

Memory slab(size_t size) {
  Allocation found = spare_slabs.take(size);
  if (!found.data) {
    void* fresh = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fresh == MAP_FAILED) throw std::bad_alloc();
    madvise(fresh, size, MADV_HUGEPAGE);
    found = {static_cast<uint8_t*>(fresh), size};
  }
  const auto set_aside = [found](uint8_t*) {
    // The kernel may now take the pages, but will only if it is short of memory.
    madvise(found.data, found.size, MADV_FREE);
    spare_slabs.give(found);
  };
  return {{found.data, set_aside}, size};
}
#endif

}  // namespace

Memory batch_memory(size_t size) {
  const size_t padded = std::max(line_bytes, (size + line_bytes - 1) / line_bytes * line_bytes);
  Allocation found = padded < least_kept ? Allocation{} : spare_batches.take(padded);
  if (!found.data) found = {static_cast<uint8_t*>(std::aligned_alloc(line_bytes, padded)), padded};
  if (!found.data) throw std::bad_alloc();
  const auto set_aside = [found](uint8_t* data) {
    found.size < least_kept ? std::free(data) : spare_batches.give(found);
  };
  return {{found.data, set_aside}, size};
}

Memory block_memory([[maybe_unused]] size_t least, size_t most) {
#if defined(__linux__)
  if (most >= least_in_slab && least < slab_bytes / 2) {
    thread_local Memory rest;
    if (!rest.data || rest.size < least) rest = slab(slab_bytes);
    const size_t size = std::min(most, rest.size);
    return std::exchange(rest, rest.part(size, rest.size)).part(0, size);
  }
#endif
  return batch_memory(most);
}

Memory whole_slab(size_t size) {
#if defined(__linux__)
  if (size >= slab_bytes / 2) {
    // In few sizes, so that batches whose sizes vary still find a spare one.
    size_t rounded = slab_bytes;
    while (rounded < size && rounded <= SIZE_MAX / 2) rounded *= 2;
    return slab(std::max(rounded, size)).part(0, size);
  }
#endif
  return batch_memory(size);
}

}  // namespace feedmill
