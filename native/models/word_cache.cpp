#include "models/word_cache.h"

#include <algorithm>
#include <new>
#include <stdexcept>

namespace feedmill {
namespace {

constexpr uint32_t kPlaceMask = (1 << 24) - 1;
constexpr size_t kCellsPerWord = 12;

uint32_t tag_of(const Word& word) { return word.hash >> 32 & ~kPlaceMask; }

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

bool WordCache::holds(uint32_t slot, const Word& word) const {
  if ((slot & ~kPlaceMask) != tag_of(word)) return false;
  const Place place = slot & kPlaceMask;
  const auto* bytes = reinterpret_cast<const uint8_t*>(ids(place) + id_count(place));
  return word.is({bytes, cells_[place] & 0xFF});
}

WordCache::Place WordCache::find(const Word& word) const {
  for (size_t at = word.hash;; ++at) {
    const uint32_t slot = slots_[at & slot_mask_].load(std::memory_order_acquire);
    if (slot == 0 || holds(slot, word)) return slot & kPlaceMask;
  }
}

void WordCache::prefetch_entry(const Word& word) const {
  const uint32_t slot = slots_[word.hash & slot_mask_].load(std::memory_order_relaxed);
  __builtin_prefetch(&cells_[slot & kPlaceMask]);
}

void WordCache::add(const Word& word, const uint32_t* ids, size_t count) {
  const auto [bytes, size] = word.bytes;
  if (size > kLongestWord || is_full() || find(word)) return;
  const size_t cells = 1 + std::max(count + (size + 3) / 4, kLeastReadable);
  const size_t place = used_.fetch_add(cells);
  if (words_++ >= most_words_ || place + cells > most_cells_) return;
  cells_[place] = count << 8 | size;
  std::copy_n(ids, count, &cells_[place + 1]);
  std::copy_n(bytes, size, reinterpret_cast<uint8_t*>(&cells_[place + 1 + count]));
  // The slot goes last: whoever sees it may read the entry.
  for (size_t at = word.hash;; ++at) {
    uint32_t slot = 0;
    if (slots_[at & slot_mask_].compare_exchange_strong(slot, tag_of(word) | place)) return;
    if (holds(slot, word)) return;
  }
}

}  // namespace feedmill
