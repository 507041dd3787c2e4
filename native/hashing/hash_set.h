// The distinct 128-bit hashes seen so far.
#pragma once

#include <array>

#include "hashing/xxh3.h"
#include "vocab/huge_page_vector.h"

namespace feedmill {

class HashSet {
 public:
  // For up to `most` hashes, repeats included, it takes 21 bytes each, and at most 80 for each
  // distinct one. More may be added.
  explicit HashSet(size_t most) : enough_slots_(most / kTables * 13 / 10) {}

  // Adds the hashes in order, and says of each whether it was new.
  void add(const Hash128* hashes, size_t count, uint8_t* is_new);

 private:
  // Many, so that only a small share of the hashes is held twice while a table grows.
  static constexpr size_t kTables = 32;

  // Open addressing. A slot of zeros is free.
  struct Table {
    size_t home(Hash128 hash) const;
    Hash128& slot_of(Hash128 hash);
    void grow(size_t enough);

    HugePageVector<Hash128> slots = HugePageVector<Hash128>(16);
    size_t used = 0;
  };

  Table& table_of(Hash128 hash) { return tables_[hash.low % kTables]; }

  size_t enough_slots_;
  std::array<Table, kTables> tables_;
  bool has_zero_ = false;
};

}  // namespace feedmill
