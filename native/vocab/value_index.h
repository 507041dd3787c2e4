// Finds values among distinct ones that stay where they are, as in a mapped file.
#pragma once

#include "vocab/probing.h"

namespace feedmill {

class ValueIndex {
 public:
  // `values` are 64-bit integers or large byte strings, with no null, and must outlive it.
  explicit ValueIndex(const ArrowView& values);

  // Writes each one's place, from 1, or else 0. Any number of threads may do so at once.
  void find(const ArrowView& values, int64_t* out) const;

  const Slots& slots() const { return slots_; }
  bool holds_bytes() const { return holds_bytes_; }
  Span bytes(uint32_t number) const {
    return {data_ + words_[number - 1], words_[number] - words_[number - 1]};
  }
  void prefetch(uint32_t number) const { __builtin_prefetch(words_ + number - 1); }

 private:
  Slots slots_;
  uint32_t size_;
  bool holds_bytes_, is_unsigned_;
  const uint64_t* words_;  // the offsets, for bytes
  const uint8_t* data_;
};

// How many values were not found, and how many are not null.
using UnknownCount = std::pair<int64_t, int64_t>;

// `ids` are what `find` wrote for `values`.
UnknownCount count_unknown(const ArrowView& values, const ArrowView& ids);

}  // namespace feedmill
