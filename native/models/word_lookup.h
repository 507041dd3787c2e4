// Cuts texts into words, and puts their ids together from a cache and from those of the rest.
#pragma once

#include <vector>

#include "models/word_cache.h"

namespace feedmill {

// As Arrow keeps them: `count + 1` offsets into bytes.
struct Texts {
  const uint8_t* data;
  const int64_t* offsets;
  size_t count;
};

// Offsets into the same bytes as the texts'.
struct WordOffsets {
  // `boundaries` has 256 x 256 flags: for each pair of bytes, whether a word ends between them.
  // None ends after whitespace beyond ASCII.
  WordOffsets(Texts texts, const uint8_t* boundaries);

  std::vector<int64_t> words;
  // Each text's first word, and last, their number.
  std::vector<int64_t> firsts;
};

// The cache and the texts must outlive it.
class WordLookup {
 public:
  WordLookup(WordCache& cache, Texts texts, const uint8_t* boundaries);

  // The distinct words that the cache lacks.
  const std::vector<Word>& unknown() const { return unknown_; }
  // Takes their ids, with `separator` after each word's, and gives them to the cache. Does nothing
  // and returns false unless there is one separator for each.
  bool learn(const uint32_t* ids, size_t count, uint32_t separator);

  // These need all words to be known. `write` also gives each text's offset, and last, the total.
  size_t id_count() const { return id_count_; }
  void write(int64_t* offsets, uint32_t* ids) const;

 private:
  static constexpr uint32_t kUnknown = 1u << 31;

  void look_up(const Word* words, size_t count);
  uint32_t number_unknown(const Word& word);

  WordCache& cache_;
  // For each word its Place, or kUnknown and its number among the unknown.
  std::vector<uint32_t> found_;
  std::vector<size_t> text_ends_;  // in `found_`
  size_t id_count_ = 0;

  std::vector<Word> unknown_;
  std::vector<uint32_t> slots_, repeats_;  // a hash table of them, and how often each comes
  std::vector<uint32_t> learnt_;
  std::vector<size_t> learnt_ends_{0};
};

}  // namespace feedmill
