#include "models/word_lookup.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace feedmill {
namespace {

constexpr size_t kBlock = 256;

// All whitespace beyond ASCII is two bytes from C2, or three from E1, E2 or E3.
bool may_follow_wide_space(const uint8_t* text, size_t at) {
  return text[at - 1] >= 0x80 && ((at >= 2 && text[at - 2] == 0xC2) ||
                                  (at >= 3 && text[at - 3] >= 0xE1 && text[at - 3] <= 0xE3));
}

// Calls `visit` with each word of text number `row`.
template <typename Visit>
void each_word(Texts texts, size_t row, const uint8_t* boundaries, Visit visit) {
  const uint8_t* text = texts.data + texts.offsets[row];
  const size_t size = texts.offsets[row + 1] - texts.offsets[row];
  size_t start = 0, ends[kBlock];
  for (size_t first = 1; first < size; first += kBlock) {
    // No branch could guess where a word ends.
    size_t count = 0;
    for (size_t at = first; at < std::min(size, first + kBlock); ++at) {
      ends[count] = at;
      count += boundaries[text[at - 1] << 8 | text[at]] != 0;
    }
    for (size_t i = 0; i < count; ++i) {
      if (may_follow_wide_space(text, ends[i])) continue;
      visit(Span{text + start, ends[i] - start});
      start = ends[i];
    }
  }
  if (size) visit(Span{text + start, size - start});
}

}  // namespace

WordOffsets::WordOffsets(Texts texts, const uint8_t* boundaries)
    : words{texts.count ? texts.offsets[0] : 0}, firsts{0} {
  for (size_t row = 0; row < texts.count; ++row) {
    each_word(texts, row, boundaries,
              [&](Span word) { words.push_back(words.back() + word.size); });
    firsts.push_back(words.size() - 1);
  }
}

WordLookup::WordLookup(WordCache& cache, Texts texts, const uint8_t* boundaries) : cache_(cache) {
  // A rare word misses the CPU's cache twice. In a block, those misses overlap.
  Word block[64];
  size_t count = 0;
  for (size_t row = 0; row < texts.count; ++row) {
    each_word(texts, row, boundaries, [&](Span word) {
      cache.prefetch_slot(block[count++] = Word::of(word));
      if (count == std::size(block)) look_up(block, std::exchange(count, 0));
    });
    text_ends_.push_back(found_.size() + count);
  }
  look_up(block, count);
}

void WordLookup::look_up(const Word* words, size_t count) {
  if (found_.size() + count >= kUnknown) throw std::length_error("a batch has over 2^31 words");
  for (size_t i = 0; i < count; ++i) cache_.prefetch_entry(words[i]);
  for (size_t i = 0; i < count; ++i) {
    const WordCache::Place place = cache_.find(words[i]);
    found_.push_back(place ? place : kUnknown | number_unknown(words[i]));
    if (place) id_count_ += cache_.id_count(place);
  }
}

uint32_t WordLookup::number_unknown(const Word& word) {
  const auto slot_of = [&](const Word& own) -> uint32_t& {
    for (size_t at = own.hash;; ++at) {
      uint32_t& slot = slots_[at & (slots_.size() - 1)];
      if (slot == 0) return slot;
      if (const Word& held = unknown_[slot - 1]; held.hash == own.hash && held.is(own.bytes)) {
        return slot;
      }
    }
  };
  if (2 * unknown_.size() >= slots_.size()) {
    slots_.assign(std::max<size_t>(64, 4 * slots_.size()), 0);
    for (size_t i = 0; i < unknown_.size(); ++i) slot_of(unknown_[i]) = i + 1;
  }
  uint32_t& slot = slot_of(word);
  if (slot == 0) {
    unknown_.push_back(word);
    repeats_.push_back(0);
    slot = unknown_.size();
  }
  ++repeats_[slot - 1];
  return slot - 1;
}

bool WordLookup::learn(const uint32_t* ids, size_t count, uint32_t separator) {
  if (size_t(std::count(ids, ids + count, separator)) != unknown_.size()) return false;
  const uint32_t* const end = ids + count;
  for (size_t i = 0; i < unknown_.size(); ++i) {
    const size_t own = std::find(ids, end, separator) - ids;
    cache_.add(unknown_[i], ids, own);
    learnt_.insert(learnt_.end(), ids, ids + own);
    learnt_ends_.push_back(learnt_.size());
    id_count_ += own * repeats_[i];
    ids += own + 1;
  }
  unknown_.clear();
  return true;
}

void WordLookup::write(int64_t* offsets, uint32_t* ids) const {
  // Most words have a token or two, and a copy of fixed size needs no call.
  constexpr size_t kFew = WordCache::kLeastReadable;
  size_t word = 0, at = *offsets++ = 0;
  for (const size_t end : text_ends_) {
    for (; word < end; ++word) {
      const uint32_t found = found_[word], number = found & ~kUnknown;
      if (found & kUnknown) {
        const size_t count = learnt_ends_[number + 1] - learnt_ends_[number];
        std::copy_n(learnt_.data() + learnt_ends_[number], count, ids + at);
        at += count;
        continue;
      }
      const size_t count = cache_.id_count(found);
      if (count <= kFew && at + kFew <= id_count_) {
        std::memcpy(ids + at, cache_.ids(found), kFew * sizeof *ids);
      } else {
        std::copy_n(cache_.ids(found), count, ids + at);
      }
      at += count;
    }
    *offsets++ = at;
  }
}

}  // namespace feedmill
