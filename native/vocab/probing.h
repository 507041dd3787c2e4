// Open addressing over values that are numbered from 1. A Table has `slots()`, `holds_bytes()`,
// `bytes(number)` and `prefetch(number)`.
#pragma once

#include <algorithm>

#include "base/arrow_view.h"
#include "base/bytes.h"
#include "hashing/fingerprint.h"
#include "vocab/huge_page_vector.h"

namespace feedmill {

// An integer or up to 8 bytes whole, so that finding one misses the cache just once. Of a longer
// value, its fingerprint.
struct Key {
  static constexpr uint32_t kLong = 9;

  static Key of(uint64_t value) { return {value, 0}; }
  static Key of(Span value) {
    const auto [data, size] = value;
    if (size > 8) return {fingerprint64(data, size), kLong};
    if (size >= 4) {
      return {load<uint32_t>(data) | uint64_t{load<uint32_t>(data + size - 4)} << 32,
              uint32_t(size)};
    }
    return {size ? uint64_t(data[0] | data[size / 2] << 8 | data[size - 1] << 16) : 0,
            uint32_t(size)};
  }

  uint32_t hash() const {
    const auto product = static_cast<unsigned __int128>(word + length) * 0xbf58476d1ce4e5b9;
    return (uint64_t(product) ^ uint64_t(product >> 64)) * 0x94d049bb133111eb >> 32;
  }

  uint64_t word;
  uint32_t length;
};

struct Slot {
  static constexpr int64_t kMostCount = (1 << 28) - 1;

  bool has(Key key) const { return (word == key.word) & (length == key.length); }
  Key key() const { return {word, length}; }

  uint64_t word;
  uint32_t number;  // 0: free
  uint32_t count : 28, length : 4;
};

class Slots {
 public:
  static constexpr uint64_t kMostRoom = uint64_t{1} << 31;
  static void refuse() { throw std::length_error("a vocabulary holds at most 2^31 values"); }

  // Room for so many values. Short probes pay while the slots are in a cache, and then memory does.
  explicit Slots(uint64_t room = 0) : room_(std::max<uint64_t>(room, 128)) {
    if (room_ > kMostRoom) refuse();
    slots_.resize(size_ = room_ + std::max(room_ / 2, std::min<uint64_t>(room_, 1 << 18)));
  }

  uint64_t room() const { return room_; }
  size_t size() const { return size_; }
  size_t home(uint32_t hash) const { return uint64_t{hash} * size() >> 32; }
  size_t after(size_t at) const { return at + 1 == size() ? 0 : at + 1; }
  Slot& operator[](size_t at) { return slots_[at]; }
  const Slot& operator[](size_t at) const { return slots_[at]; }

  // For a value that is known to be new.
  void insert(Slot slot, uint32_t hash) {
    size_t at = home(hash);
    while (slots_[at].number != 0) at = after(at);
    slots_[at] = slot;
  }

 private:
  uint64_t room_;
  uint32_t size_;
  HugePageVector<Slot> slots_;
};

namespace probing {

constexpr int kBlock = 512, kAhead = 12;
// A table with fewer slots than this stays in the cache, and so do its values.
constexpr size_t kCachedSlots = 1 << 12;

// For a slot that has the value's key. `value` is a function, since few lookups need it.
template <typename Table, typename Value>
bool holds(const Table& table, const Slot& slot, Value value) {
  if constexpr (std::is_same_v<decltype(value()), Span>) {
    if (slot.length != Key::kLong) return true;
    const Span held = table.bytes(slot.number), own = value();
    return held.size == own.size && std::memcmp(held.data, own.data, own.size) == 0;
  }
  return true;
}

// The slot that holds `value()`, or else the free one where it belongs.
template <typename Table, typename Value>
inline size_t slot_of(const Table& table, Value value, Key key, uint32_t hash) {
  const Slots& slots = table.slots();
  for (size_t at = slots.home(hash);; at = slots.after(at)) {
    const Slot& slot = slots[at];
    if (slot.number == 0 || (slot.has(key) && holds(table, slot, value))) return at;
  }
}

struct Lookup {
  uint64_t word;
  uint32_t hash;
  uint16_t length, row;  // in its block

  Key key() const { return {word, length}; }
};

// A lookup misses the cache in the slot, and for a long value in its entry and its bytes too. Each
// is fetched some values ahead, so that the misses overlap.
template <typename Table, typename Visit>
void fetching_ahead(const Table& table, const Lookup* block, int count, bool are_long,
                    Visit visit) {
  const Slots& slots = table.slots();
  const int lead = 3 * kAhead;
  const auto fetch = [&](int i) { __builtin_prefetch(&slots[slots.home(block[i].hash)]); };
  for (int i = 0; i < std::min(lead, count); ++i) fetch(i);
  if (!are_long) {
    for (int i = 0; i < count; ++i) {
      if (i + lead < count) fetch(i + lead);
      visit(block[i]);
    }
    return;
  }
  uint32_t likely[kBlock];
  for (int i = -2 * kAhead; i < count; ++i) {
    if (i >= 0 && i + lead < count) fetch(i + lead);
    if (const int next = i + 2 * kAhead; next < count) {
      const auto any = [] { return 0; };
      likely[next] = slots[slot_of(table, any, block[next].key(), block[next].hash)].number;
      if (likely[next]) table.prefetch(likely[next]);
    }
    if (const int next = i + kAhead; next >= 0 && next < count && likely[next]) {
      __builtin_prefetch(table.bytes(likely[next]).data);
    }
    if (i >= 0) visit(block[i]);
  }
}

template <typename Table, typename Get, typename Visit>
void in_blocks(const Table& table, const ArrowView& values, Get get, Visit visit) {
  const Bitmap valid = values.validity();
  Lookup block[kBlock];
  for (int64_t first = 0; first < values.length(); first += kBlock) {
    const int rows = std::min<int64_t>(kBlock, values.length() - first);
    int count = 0;
    bool are_long = false;
    for (int start = 0; start < rows; start += Bitmap::kWordBits) {
      uint64_t word = valid.word(first + start, std::min(Bitmap::kWordBits, rows - start));
      for (; word; word &= word - 1) {
        const int row = start + __builtin_ctzll(word);
        const Key key = Key::of(get(first + row));
        block[count++] = {key.word, key.hash(), uint16_t(key.length), uint16_t(row)};
        are_long |= key.length == Key::kLong;
      }
    }
    const auto one = [&](const Lookup& each) {
      const int64_t row = first + each.row;
      visit(row, [&] { return get(row); }, each.key(), each.hash);
    };
    if (table.slots().size() > kCachedSlots) {
      fetching_ahead(table, block, count, are_long, one);
    } else {
      std::for_each(block, block + count, one);
    }
  }
}

// Calls `visit(row, value, key, hash)` for each that is not null. `value` is a function.
template <typename Table, typename Visit>
void each_value(const Table& table, const ArrowView& values, Visit visit) {
  const auto with = [&](auto get) { in_blocks(table, values, get, visit); };
  const auto with_integers = [&](const auto* numbers) {
    with([numbers](int64_t i) { return static_cast<uint64_t>(numbers[i]); });
  };
  if (!(table.holds_bytes() ? visit_bytes(values, with) : visit_integers(values, with_integers))) {
    values.refuse();
  }
}

}  // namespace probing
}  // namespace feedmill
