// An unrolled loop, for stores to addresses that must first be loaded.
#pragma once

#include <atomic>
#include <cstdint>

namespace feedmill {

// Calls `put(get(i))` for each i, with eight gets before any of their puts. Many cloud machines
// delay every load until the addresses of all earlier stores are known, and so would run a plain
// loop at a third of the speed.
template <typename Get, typename Put>
inline void unrolled_loop(int64_t count, Get get, Put put) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const auto a = get(i), b = get(i + 1), c = get(i + 2), d = get(i + 3);
    const auto e = get(i + 4), f = get(i + 5), g = get(i + 6), h = get(i + 7);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    put(a), put(b), put(c), put(d), put(e), put(f), put(g), put(h);
  }
  for (; i < count; ++i) put(get(i));
}

}  // namespace feedmill
