#include "models/word_cache.h"

#include <algorithm>
#include <new>
#include <stdexcept>

#include "hashing/fingerprint.h"

namespace feedmill {
namespace {

constexpr uint32_t kPlaceMask = (1 << 24) - 1;
constexpr size_t kCellsPerWord = 12, kBlock = 64;

uint32_t tag_of(uint64_t hash) { return hash >> 32 & ~kPlaceMask; }
uint64_t hash_of(Span word) { return fingerprint64(word.data, word.size); }

bool are_equal(Span a, Span b) {
  return a.size == b.size && (a.size == 0 || std::memcmp(a.data, b.data, a.size) == 0);
}

// The system hands over such pages only as they are touched, so a few words cost little.
template <typename T>
T* zeros(size_t count) {
  if (void* memory = std::calloc(count, sizeof(T))) return static_cast<T*>(memory);
  throw std::bad_alloc();
}

}  // namespace

WordCache::WordCache(size_t most_words)
    : most_words_(most_words), most_cells_(kCellsPerWord * most_words) {
  if (most_words > kMostWords) throw std::invalid_argument("a cache holds at most 2^20 words");
  size_t slots = 2;
  while (slots < 2 * most_words) slots *= 2;
  slot_mask_ = slots - 1;
  slots_.reset(zeros<std::atomic<uint32_t>>(slots));
  cells_.reset(zeros<uint32_t>(most_cells_ + 1));
}

bool WordCache::holds(uint32_t slot, Span word, uint64_t hash) const {
  if ((slot & ~kPlaceMask) != tag_of(hash)) return false;
  const Place place = slot & kPlaceMask;
  const auto* bytes = reinterpret_cast<const uint8_t*>(ids(place) + id_count(place));
  return are_equal({bytes, cells_[place] & 0xFF}, word);
}

WordCache::Place WordCache::find(Span word, uint64_t hash) const {
  for (size_t at = hash;; ++at) {
    const uint32_t slot = slots_[at & slot_mask_].load(std::memory_order_acquire);
    if (slot == 0 || holds(slot, word, hash)) return slot & kPlaceMask;
  }
}

void WordCache::prefetch_entry(uint64_t hash) const {
  const uint32_t slot = slots_[hash & slot_mask_].load(std::memory_order_relaxed);
  __builtin_prefetch(&cells_[slot & kPlaceMask]);
}

void WordCache::add(Span word, uint64_t hash, const int32_t* ids, size_t count) {
  if (word.size > kLongestWord || is_full() || find(word, hash)) return;
  const size_t cells = 1 + std::max(count + (word.size + 3) / 4, kLeastReadable);
  const size_t place = used_.fetch_add(cells);
  if (words_++ >= most_words_ || place + cells > most_cells_) return;
  cells_[place] = count << 8 | word.size;
  std::copy_n(ids, count, &cells_[place + 1]);
  std::copy_n(word.data, word.size, reinterpret_cast<uint8_t*>(&cells_[place + 1 + count]));
  // The slot goes last: whoever sees it may read the entry.
  for (size_t at = hash;; ++at) {
    uint32_t slot = 0;
    if (slots_[at & slot_mask_].compare_exchange_strong(slot, tag_of(hash) | place)) return;
    if (holds(slot, word, hash)) return;
  }
}

WordLookup::WordLookup(WordCache& cache, Words words) : cache_(cache), words_(words) {
  if (words.count >= kUnknown) throw std::length_error("a batch holds at most 2^31 words");
  found_.resize(words.count);
  // A rare word misses the CPU's cache twice. In blocks, those misses overlap.
  uint64_t hashes[kBlock];
  for (size_t first = 0; first < words.count; first += kBlock) {
    const size_t count = std::min(kBlock, words.count - first);
    for (size_t i = 0; i < count; ++i) cache.prefetch_slot(hashes[i] = hash_of(words[first + i]));
    for (size_t i = 0; i < count; ++i) cache.prefetch_entry(hashes[i]);
    for (size_t i = 0; i < count; ++i) {
      const WordCache::Place place = cache.find(words[first + i], hashes[i]);
      found_[first + i] = place ? place : kUnknown | number_unknown(first + i, hashes[i]);
    }
  }
}

uint32_t WordLookup::number_unknown(size_t word, uint64_t hash) {
  const auto slot_for = [&](uint64_t own, auto is_same) -> uint32_t& {
    for (size_t at = own;; ++at) {
      uint32_t& slot = unknown_slots_[at & (unknown_slots_.size() - 1)];
      if (slot == 0 || is_same(slot - 1)) return slot;
    }
  };
  if (2 * unknown_.size() >= unknown_slots_.size()) {
    unknown_slots_.assign(std::max<size_t>(64, 4 * unknown_slots_.size()), 0);
    for (size_t i = 0; i < unknown_.size(); ++i) {
      slot_for(unknown_hashes_[i], [](uint32_t) { return false; }) = i + 1;
    }
  }
  uint32_t& slot = slot_for(hash, [&](uint32_t number) {
    return unknown_hashes_[number] == hash && are_equal(words_[unknown_[number]], words_[word]);
  });
  if (slot == 0) {
    unknown_.push_back(word);
    unknown_hashes_.push_back(hash);
    slot = unknown_.size();
  }
  return slot - 1;
}

void WordLookup::learn(const int64_t* ends, const int32_t* unknown_ids, int64_t* offsets) {
  for (size_t i = 0; i < unknown_.size(); ++i) {
    cache_.add(words_[unknown_[i]], unknown_hashes_[i], unknown_ids + ends[i],
               ends[i + 1] - ends[i]);
  }
  int64_t total = *offsets++ = 0;
  for (const uint32_t found : found_) {
    const uint32_t number = found & ~kUnknown;
    total += found & kUnknown ? ends[number + 1] - ends[number] : cache_.id_count(found);
    *offsets++ = total;
  }
}

void WordLookup::write(const int64_t* ends, const int32_t* unknown_ids, size_t total,
                       int32_t* ids) const {
  const int32_t* const end = ids + total;
  for (const uint32_t found : found_) {
    if (found & kUnknown) {
      const uint32_t number = found & ~kUnknown;
      ids = std::copy(unknown_ids + ends[number], unknown_ids + ends[number + 1], ids);
      continue;
    }
    // Most words have a token or two, and a copy of fixed size needs no call.
    constexpr size_t kFew = WordCache::kLeastReadable;
    const size_t count = cache_.id_count(found);
    if (count <= kFew && size_t(end - ids) >= kFew) {
      std::memcpy(ids, cache_.ids(found), kFew * sizeof *ids);
    } else {
      std::copy_n(cache_.ids(found), count, ids);
    }
    ids += count;
  }
}

void mark_word_starts(Span text, const uint8_t* boundaries, uint8_t* is_start) {
  const uint8_t* bytes = text.data;
  for (size_t i = 0; i < text.size; ++i) {
    is_start[i] = i == 0 || boundaries[bytes[i - 1] << 8 | bytes[i]];
    // All whitespace beyond ASCII is two bytes from C2, or three from E1, E2 or E3.
    if (i >= 2 && bytes[i - 1] >= 0x80) {
      is_start[i] &= bytes[i - 2] != 0xC2 && (i < 3 || bytes[i - 3] < 0xE1 || bytes[i - 3] > 0xE3);
    }
  }
}

}  // namespace feedmill
