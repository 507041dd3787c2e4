// The token ids of words that have been seen, shared by any number of threads without a lock.
#pragma once

#include <atomic>
#include <cstdlib>
#include <memory>
#include <vector>

#include "base/bytes.h"

namespace feedmill {

// Words as Arrow keeps them: `count + 1` offsets into bytes.
struct Words {
  Span operator[](size_t i) const {
    return {data + offsets[i], size_t(offsets[i + 1] - offsets[i])};
  }

  const uint8_t* data;
  const int64_t* offsets;
  size_t count;
};

// It only grows, so an entry that has been found stays as it is. A full one takes no more words.
class WordCache {
 public:
  // An entry's place among the cells, from 1.
  using Place = uint32_t;
  static constexpr size_t kLongestWord = 64, kMostWords = 1 << 20;

  explicit WordCache(size_t most_words);

  bool is_full() const { return words_ >= most_words_ || used_ >= most_cells_; }
  // 0 if it lacks the word.
  Place find(Span word, uint64_t hash) const;
  void add(Span word, uint64_t hash, const int32_t* ids, size_t count);

  size_t id_count(Place place) const { return cells_[place] >> 8; }
  // However few they are, kLeastReadable cells from there are the entry's own.
  const uint32_t* ids(Place place) const { return &cells_[place + 1]; }
  static constexpr size_t kLeastReadable = 4;

  void prefetch_slot(uint64_t hash) const { __builtin_prefetch(&slots_[hash & slot_mask_]); }
  void prefetch_entry(uint64_t hash) const;

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  bool holds(uint32_t slot, Span word, uint64_t hash) const;

  size_t most_words_, most_cells_, slot_mask_;
  // 0 if free. Else a byte of the hash, above a Place.
  std::unique_ptr<std::atomic<uint32_t>[], Free> slots_;
  // An entry is a cell of its two lengths, its ids, and its bytes.
  std::unique_ptr<uint32_t[], Free> cells_;
  // Apart from the above, which every lookup reads.
  alignas(64) std::atomic<size_t> words_{0};
  std::atomic<size_t> used_{1};
};

// Some words on their way to ids. The cache and the words must outlive it.
class WordLookup {
 public:
  WordLookup(WordCache& cache, Words words);

  // Where each distinct word that the cache lacks first comes.
  const std::vector<int64_t>& unknown() const { return unknown_; }

  // Takes the ids of the unknown words, and gives them to the cache. Writes every word's offset,
  // and after them the number of all ids.
  void learn(const int64_t* unknown_offsets, const int32_t* unknown_ids, int64_t* offsets);
  // After `learn`, with the same ids. `total` is that number.
  void write(const int64_t* unknown_offsets, const int32_t* unknown_ids, size_t total,
             int32_t* ids) const;

 private:
  static constexpr uint32_t kUnknown = 1u << 31;

  uint32_t number_unknown(size_t word, uint64_t hash);

  WordCache& cache_;
  Words words_;
  // For each word its Place, or kUnknown and its number among the unknown.
  std::vector<uint32_t> found_;
  std::vector<int64_t> unknown_;
  std::vector<uint64_t> unknown_hashes_;
  std::vector<uint32_t> unknown_slots_;
};

// Sets each of the `text.size` flags to whether a word starts at that byte, by a table of 256 x 256
// flags for the byte before and its own. No word starts after whitespace beyond ASCII.
void mark_word_starts(Span text, const uint8_t* boundaries, uint8_t* is_start);

}  // namespace feedmill
