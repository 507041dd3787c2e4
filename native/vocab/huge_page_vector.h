// A vector for tables far larger than the CPU's caches.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <new>
#include <vector>

namespace feedmill {

// Asks for huge pages, without which each random access also misses in the address cache.
template <typename T>
struct HugePages {
  using value_type = T;
  static constexpr size_t kPage = 2 << 20;

  HugePages() = default;
  template <typename U>
  HugePages(const HugePages<U>&) {}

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

  bool operator==(const HugePages&) const { return true; }
  bool operator!=(const HugePages&) const { return false; }
};

template <typename T>
using PagedVector = std::vector<T, HugePages<T>>;

}  // namespace feedmill
