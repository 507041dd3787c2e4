// The distinct 128-bit hashes seen so far, in 20 to 27 bytes each.
#pragma once

#include <array>

#include "hashing/xxh3.h"
#include "vocab/huge_page_vector.h"

namespace feedmill {

class HashSet {
 public:
  // Adds the hashes in order, and says of each whether it was new.
  void add(const Hash128* hashes, size_t count, uint8_t* is_new);

 private:
  // Open addressing. A slot of zeros is free.
  struct Table {
    size_t home(Hash128 hash) const;
    Hash128& slot_of(Hash128 hash);
    void grow();

    HugePageVector<Hash128> slots = HugePageVector<Hash128>(16);
    size_t used = 0;
  };

  Table& table_of(Hash128 hash) { return tables_[hash.low % tables_.size()]; }

  // Many, so that only a small share of the hashes is held twice while a table grows.
  std::array<Table, 32> tables_;
  bool has_zero_ = false;
};

}  // namespace feedmill
