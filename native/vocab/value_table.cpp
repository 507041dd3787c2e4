#include "vocab/value_table.h"

#include <algorithm>

#include "hashing/fingerprint.h"
#include "hashing/splitmix.h"

namespace feedmill {
namespace {

constexpr int64_t kBlock = 64;
constexpr int kFewestSlotBits = 8;
// A table with fewer values than this stays in the cache, and prefetching would only cost time.
constexpr uint32_t kCachedValues = 1 << 14;

inline uint32_t hash_of(uint64_t value) { return splitmix(0, value) >> 32; }
inline uint32_t hash_of(Span value) { return fingerprint64(value.data, value.size) >> 32; }

}  // namespace

bool ValueTable::holds(uint32_t number, Span value) const {
  const Span held = bytes(number);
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

void ValueTable::append(Span value) {
  const size_t start = arena_.size();
  arena_.resize(start + value.size);
  if (value.size) std::memcpy(&arena_[start], value.data, value.size);
  entries_.push_back({arena_.size(), 0});
}

// The slot that holds `value`, or else the free one where it belongs.
template <typename Value>
size_t ValueTable::slot_of(Value value, uint32_t hash) const {
  for (size_t at = home(hash);; at = (at + 1) & (slots_.size() - 1)) {
    const Slot slot = slots_[at];
    if (slot.number == 0 || (slot.hash == hash && holds(slot.number, value))) return at;
  }
}

// A lookup misses the cache in the slot, the entry and the arena. Each is fetched for a whole block
// at once, so that the misses overlap.
template <typename Get, typename Visit>
void ValueTable::in_blocks(const ArrowView& values, Get get, Visit visit) const {
  const Bitmap valid = values.validity();
  uint32_t hashes[kBlock], likely[kBlock];
  for (int64_t first = 0; first < values.length(); first += kBlock) {
    const int64_t count = std::min(kBlock, values.length() - first);
    for (int64_t i = 0; i < count; ++i) {
      hashes[i] = hash_of(get(first + i));
      __builtin_prefetch(&slots_[home(hashes[i])]);
    }
    if (size() > kCachedValues) {
      for (int64_t i = 0; i < count; ++i) {
        const Slot slot = slots_[home(hashes[i])];
        const Slot next = slots_[(home(hashes[i]) + 1) & (slots_.size() - 1)];
        likely[i] = slot.hash == hashes[i] ? slot.number : next.hash == hashes[i] ? next.number : 0;
        prefetch(likely[i]);
      }
      for (int64_t i = 0; holds_bytes_ && i < count; ++i) {
        __builtin_prefetch(bytes(std::max(likely[i], 1u)).data);
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      if (valid[first + i]) visit(first + i, get(first + i), hashes[i]);
    }
  }
}

template <typename Visit>
void ValueTable::each_value(const ArrowView& values, Visit visit) const {
  if (values.is_bytes() != holds_bytes_) values.refuse();
  if (holds_bytes_) {
    const std::vector<int64_t> offsets = values.offsets();
    const uint8_t* data = values.byte_data();
    const auto get = [&](int64_t i) {
      return Span{data + offsets[i], static_cast<size_t>(offsets[i + 1] - offsets[i])};
    };
    return in_blocks(values, get, visit);
  }
  const bool known = visit_integers(values, [&](const auto* numbers) {
    in_blocks(values, [&](int64_t i) { return static_cast<uint64_t>(numbers[i]); }, visit);
  });
  if (!known) values.refuse();
}

void ValueTable::add(const ArrowView& values, const int64_t* weights) {
  each_value(values, [&](int64_t row, auto value, uint32_t hash) {
    Slot& slot = slots_[slot_of(value, hash)];
    if (slot.number == 0) {
      append(value);
      slot = {hash, size()};
    }
    entries_[slot.number].count += weights ? weights[row] : 1;
    if (size() > slots_.size() / 2) reserve(size());
  });
}

void ValueTable::find(const ArrowView& values, int64_t* out) const {
  std::fill_n(out, values.length(), 0);
  each_value(values, [&](int64_t row, auto value, uint32_t hash) {
    out[row] = slots_[slot_of(value, hash)].number;
  });
}

void ValueTable::reserve(uint64_t values) {
  int bits = 32 - shift_;
  while (uint64_t{1} << (bits - 1) < values) ++bits;
  if (bits > 32) throw std::length_error("a vocabulary holds at most 2^31 values");
  if (bits == 32 - shift_) return;
  HugePageVector<Slot> old(size_t{1} << bits);
  old.swap(slots_);
  shift_ = 32 - bits;
  // A value's home slot is its hash's leading bits, so this writes almost in order.
  for (const Slot slot : old) {
    if (slot.number == 0) continue;
    size_t at = home(slot.hash);
    while (slots_[at].number != 0) at = (at + 1) & (slots_.size() - 1);
    slots_[at] = slot;
  }
}

void ValueTable::drop_slots() {
  shift_ = 32 - kFewestSlotBits;
  slots_ = HugePageVector<Slot>(1 << kFewestSlotBits);
}

void ValueTable::clear() {
  drop_slots();
  entries_ = HugePageVector<Entry>(1);
  arena_ = HugePageVector<uint8_t>();
}

}  // namespace feedmill
