// A vector for tables far larger than the CPU's caches.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <new>
#include <vector>

namespace feedmill {

// Asks for huge pages, without which each random access also misses in the TLB.
template <typename T>
struct HugePageAllocator {
  using value_type = T;
  static constexpr size_t kPage = 2 << 20;

  HugePageAllocator() = default;
  template <typename U>
  HugePageAllocator(const HugePageAllocator<U>&) {}

  T* allocate(size_t count) {
    const size_t size = count * sizeof(T);
    void* memory = nullptr;
    if (posix_memalign(&memory, size < kPage ? 64 : kPage, size) != 0) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (size >= kPage) madvise(memory, size, MADV_HUGEPAGE);
#endif
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, size_t) { std::free(memory); }

  bool operator==(const HugePageAllocator&) const { return true; }
  bool operator!=(const HugePageAllocator&) const { return false; }
};

template <typename T>
using HugePageVector = std::vector<T, HugePageAllocator<T>>;

}  // namespace feedmill
