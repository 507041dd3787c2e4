#include "hashing/hash_set.h"

#include <algorithm>
#include <utility>

namespace feedmill {
namespace {

constexpr Hash128 kFree{0, 0};
constexpr size_t kAhead = 16;

}  // namespace

// It rises with the hash, so a table that grows is read and written in order.
size_t HashSet::Table::home(Hash128 hash) const {
  return static_cast<unsigned __int128>(hash.high) * slots.size() >> 64;
}

// The slot that holds it, or else the free one where it belongs.
Hash128& HashSet::Table::slot_of(Hash128 hash) {
  size_t at = home(hash);
  while (!(slots[at] == kFree) && !(slots[at] == hash)) at = at + 1 == slots.size() ? 0 : at + 1;
  return slots[at];
}

void HashSet::Table::grow(size_t enough) {
  // Fourfold, in steps that end at `enough`, so that few hashes are moved.
  size_t size = enough;
  while (size > 4 * slots.size()) size = (size + 3) / 4;
  size = std::max(size, slots.size() * 5 / 4);
  const auto before = std::exchange(slots, HugePageVector<Hash128>(size));
  for (const Hash128 hash : before) {
    if (!(hash == kFree)) slot_of(hash) = hash;
  }
}

void HashSet::add(const Hash128* hashes, size_t count, uint8_t* is_new) {
  for (size_t i = 0; i < count; ++i) {
    if (i + kAhead < count) {
      const Table& later = table_of(hashes[i + kAhead]);
      const Hash128* slot = &later.slots[later.home(hashes[i + kAhead])];
      __builtin_prefetch(slot);
      __builtin_prefetch(slot + 4);
    }
    if (hashes[i] == kFree) {
      is_new[i] = !std::exchange(has_zero_, true);
      continue;
    }
    Table& table = table_of(hashes[i]);
    Hash128& slot = table.slot_of(hashes[i]);
    if ((is_new[i] = slot == kFree)) {
      slot = hashes[i];
      if (++table.used * 5 > table.slots.size() * 4) table.grow(enough_slots_);
    }
  }
}

}  // namespace feedmill
