// The token ids of words that have been seen, shared by any number of threads without a lock.
#pragma once

#include <atomic>
#include <cstdlib>
#include <memory>

#include "base/bytes.h"
#include "hashing/fingerprint.h"

namespace feedmill {

struct Word {
  static Word of(Span bytes) { return {bytes, fingerprint64(bytes.data, bytes.size)}; }

  bool is(Span other) const {
    return bytes.size == other.size && std::memcmp(bytes.data, other.data, other.size) == 0;
  }

  Span bytes;
  uint64_t hash;
};

// It only grows, so an entry that has been found stays as it is. A full one takes no more words.
class WordCache {
 public:
  // Of an entry among the cells: above 0, and below 2^24.
  using Place = uint32_t;
  static constexpr size_t kLongestWord = 64, kMostWords = 1 << 20, kLeastReadable = 4;

  explicit WordCache(size_t most_words);

  bool is_full() const { return words_ >= most_words_ || used_ >= most_cells_; }
  // 0 if it lacks the word.
  Place find(const Word& word) const;
  void add(const Word& word, const uint32_t* ids, size_t count);

  size_t id_count(Place place) const { return cells_[place] >> 8; }
  // However few they are, kLeastReadable cells from there are the entry's own.
  const uint32_t* ids(Place place) const { return &cells_[place + 1]; }

  void prefetch_slot(const Word& word) const {
    __builtin_prefetch(&slots_[word.hash & slot_mask_]);
  }
  void prefetch_entry(const Word& word) const;

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  bool holds(uint32_t slot, const Word& word) const;

  size_t most_words_, most_cells_, slot_mask_;
  // 0 if free. Else a byte of the hash, above a Place.
  std::unique_ptr<std::atomic<uint32_t>[], Free> slots_;
  // An entry is a cell of its two lengths, its ids, and its bytes.
  std::unique_ptr<uint32_t[], Free> cells_;
  // Apart from the above, which every lookup reads.
  alignas(64) std::atomic<size_t> words_{0};
  std::atomic<size_t> used_{1};
};

}  // namespace feedmill
