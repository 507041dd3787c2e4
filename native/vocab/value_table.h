// Distinct integers or byte strings, numbered from 1 in the order first seen, each with a count.
#pragma once

#include "base/arrow_view.h"
#include "base/bytes.h"
#include "vocab/huge_page_vector.h"

namespace feedmill {

class ValueTable {
 public:
  explicit ValueTable(bool holds_bytes) : holds_bytes_(holds_bytes) { clear(); }

  bool holds_bytes() const { return holds_bytes_; }
  uint32_t size() const { return entries_.size() - 1; }
  int64_t count(uint32_t number) const { return entries_[number].count; }
  uint64_t integer(uint32_t number) const { return entries_[number].word; }
  Span bytes(uint32_t number) const {
    const uint64_t start = entries_[number - 1].word;
    return {arena_.data() + start, entries_[number].word - start};
  }
  void prefetch(uint32_t number) const { __builtin_prefetch(&entries_[number]); }

  void reserve(uint64_t values);
  // Counts each value that is not null, once or else `weights` times.
  void add(const ArrowView& values, const int64_t* weights);
  // Writes each value's number, or 0. Any number of threads may do so at once.
  void find(const ArrowView& values, int64_t* out) const;
  // Frees the hash table, which `add` and `find` need, and keeps the values.
  void drop_slots();
  void clear();

 private:
  struct Slot {
    uint32_t hash;
    uint32_t number;  // 0: free
  };
  struct Entry {
    uint64_t word;  // the integer, or where its bytes end in the arena
    int64_t count;
  };

  template <typename Visit>
  void each_value(const ArrowView& values, Visit visit) const;
  template <typename Get, typename Visit>
  void in_blocks(const ArrowView& values, Get get, Visit visit) const;
  template <typename Value>
  size_t slot_of(Value value, uint32_t hash) const;

  size_t home(uint32_t hash) const { return hash >> shift_; }
  bool holds(uint32_t number, uint64_t value) const { return integer(number) == value; }
  bool holds(uint32_t number, Span value) const;
  void append(uint64_t value) { entries_.push_back({value, 0}); }
  void append(Span value);

  bool holds_bytes_;
  int shift_;
  HugePageVector<Slot> slots_;
  HugePageVector<Entry> entries_;
  HugePageVector<uint8_t> arena_;
};

}  // namespace feedmill
