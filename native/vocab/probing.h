// Open addressing over values that are numbered from 1. A Table has `slots()`, `size()`,
// `holds_bytes()`, `integer(number)`, `bytes(number)` and `prefetch(number)`.
#pragma once

#include <algorithm>

#include "base/arrow_view.h"
#include "base/bytes.h"
#include "hashing/fingerprint.h"
#include "hashing/splitmix.h"
#include "vocab/huge_page_vector.h"

namespace feedmill {

struct Slot {
  uint32_t hash;
  uint32_t number;  // 0: free
};

// At most half of them are in use.
class Slots {
 public:
  explicit Slots(uint64_t values = 0) {
    int bits = 8;
    while (uint64_t{1} << (bits - 1) < values) ++bits;
    if (bits > 32) throw std::length_error("a vocabulary holds at most 2^31 values");
    slots_.resize(size_t{1} << bits);
    shift_ = 32 - bits;
  }

  size_t size() const { return slots_.size(); }
  size_t home(uint32_t hash) const { return hash >> shift_; }
  size_t after(size_t at) const { return (at + 1) & (size() - 1); }
  Slot& operator[](size_t at) { return slots_[at]; }
  const Slot& operator[](size_t at) const { return slots_[at]; }

  // For a value that is known to be new.
  void insert(Slot slot) {
    size_t at = home(slot.hash);
    while (slots_[at].number != 0) at = after(at);
    slots_[at] = slot;
  }

 private:
  HugePageVector<Slot> slots_;
  int shift_;
};

namespace probing {

constexpr int64_t kBlock = 64;
// A table with fewer values than this stays in the cache, and prefetching would only cost time.
constexpr uint32_t kCachedValues = 1 << 14;

inline uint32_t hash_of(uint64_t value) { return splitmix(0, value) >> 32; }
inline uint32_t hash_of(Span value) { return fingerprint64(value.data, value.size) >> 32; }

template <typename Table>
bool holds(const Table& table, uint32_t number, uint64_t value) {
  return table.integer(number) == value;
}

template <typename Table>
bool holds(const Table& table, uint32_t number, Span value) {
  const Span held = table.bytes(number);
  if (held.size != value.size) return false;
  if (value.size < 4) return std::equal(value.data, value.data + value.size, held.data);
  // Ids are mostly short, and two loads that may overlap beat a call of memcmp.
  const auto ends_match = [&](auto word) {
    using Word = decltype(word);
    const size_t last = value.size - sizeof word;
    return load<Word>(held.data) == load<Word>(value.data) &&
           load<Word>(held.data + last) == load<Word>(value.data + last);
  };
  if (value.size <= 8) return ends_match(uint32_t{});
  if (value.size <= 16) return ends_match(uint64_t{});
  return std::memcmp(held.data, value.data, value.size) == 0;
}

// The slot that holds `value`, or else the free one where it belongs.
template <typename Table, typename Value>
size_t slot_of(const Table& table, Value value, uint32_t hash) {
  const Slots& slots = table.slots();
  for (size_t at = slots.home(hash);; at = slots.after(at)) {
    const Slot slot = slots[at];
    if (slot.number == 0 || (slot.hash == hash && holds(table, slot.number, value))) return at;
  }
}

// A lookup misses the cache in the slot, the entry and the bytes. Each is fetched for a whole block
// at once, so that the misses overlap.
template <typename Table, typename Get, typename Visit>
void in_blocks(const Table& table, bool compares, const ArrowView& values, Get get, Visit visit) {
  const Bitmap valid = values.validity();
  const Slots& slots = table.slots();
  uint32_t hashes[kBlock], likely[kBlock];
  for (int64_t first = 0; first < values.length(); first += kBlock) {
    const int64_t count = std::min(kBlock, values.length() - first);
    for (int64_t i = 0; i < count; ++i) {
      hashes[i] = hash_of(get(first + i));
      __builtin_prefetch(&slots[slots.home(hashes[i])]);
    }
    if (compares && table.size() > kCachedValues) {
      for (int64_t i = 0; i < count; ++i) {
        const size_t home = slots.home(hashes[i]);
        const Slot slot = slots[home], next = slots[slots.after(home)];
        likely[i] = slot.hash == hashes[i] ? slot.number : next.hash == hashes[i] ? next.number : 0;
        table.prefetch(likely[i] = std::max(likely[i], 1u));
      }
      for (int64_t i = 0; table.holds_bytes() && i < count; ++i) {
        __builtin_prefetch(table.bytes(likely[i]).data);
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      if (valid[first + i]) visit(first + i, get(first + i), hashes[i]);
    }
  }
}

// Calls `visit(row, value, hash)` for each that is not null. `compares`: it will call `slot_of`.
template <typename Table, typename Visit>
void each_value(const Table& table, bool compares, const ArrowView& values, Visit visit) {
  const auto with = [&](auto get) { in_blocks(table, compares, values, get, visit); };
  const auto with_integers = [&](const auto* numbers) {
    with([numbers](int64_t i) { return static_cast<uint64_t>(numbers[i]); });
  };
  if (!(table.holds_bytes() ? visit_bytes(values, with) : visit_integers(values, with_integers))) {
    values.refuse();
  }
}

}  // namespace probing
}  // namespace feedmill
