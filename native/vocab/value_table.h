// Distinct integers or byte strings, numbered from 1 in the order first seen, each with a count.
#pragma once

#include "vocab/probing.h"

namespace feedmill {

class ValueTable {
 public:
  static constexpr int kClasses = 32;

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
  const Slots& slots() const { return slots_; }

  // Makes room for so many more values.
  void reserve(uint64_t more);
  // Counts each value that is not null, once or else `weights` times.
  void add(const ArrowView& values, const int64_t* weights);
  // The values' numbers, grouped by hash into kClasses that are the same in every table, so that
  // threads can merge one class each. `starts` gets where each begins, and where the last ends.
  std::vector<uint32_t> by_class(std::vector<uint32_t>& starts) const;
  // Frees the hash table, which `add` needs, and keeps the values. Only then is `count` whole.
  void drop_slots();
  void clear();

 private:
  struct Entry {
    uint64_t word;  // the integer, or where its bytes end in the arena
    int64_t count;
  };

  void append(uint64_t value) { entries_.push_back({value, 0}); }
  void append(Span value);
  void grow(uint64_t room);

  bool holds_bytes_;
  Slots slots_;
  HugePageVector<Entry> entries_;
  HugePageVector<uint8_t> arena_;
};

}  // namespace feedmill
