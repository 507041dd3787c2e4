#include "vocab/value_ranking.h"

#include <algorithm>
#include <array>

namespace feedmill {
namespace {

constexpr size_t kBytesAKey = 7;
constexpr ptrdiff_t kFewForRadix = 96;

struct Keyed {
  uint64_t key;
  uint32_t number;
};

// By the leading byte in which keys differ, in place, and so on down.
void sort_by_key(Keyed* first, Keyed* last) {
  if (last - first < kFewForRadix) {
    return std::sort(first, last, [](Keyed a, Keyed b) { return a.key < b.key; });
  }
  uint64_t differing = 0;
  for (const Keyed* at = first; at != last; ++at) differing |= at->key ^ first->key;
  if (differing == 0) return;
  const int shift = std::max(0, 56 - __builtin_clzll(differing));
  const auto digit = [shift](Keyed item) { return item.key >> shift & 0xff; };

  std::array<size_t, 256> sizes{};
  for (const Keyed* at = first; at != last; ++at) ++sizes[digit(*at)];
  std::array<Keyed*, 256> next, ends;
  for (int d = 0; d < 256; ++d) {
    next[d] = d ? ends[d - 1] : first;
    ends[d] = next[d] + sizes[d];
  }
  // Each swap settles one item, and none waits for the one before, as following cycles would.
  for (bool unsettled = true; unsettled;) {
    unsettled = false;
    for (int d = 0; d < 256; ++d) {
      for (Keyed* at = next[d]; at < ends[d]; ++at) std::swap(*at, *next[digit(*at)]++);
      unsettled |= next[d] < ends[d];
    }
  }
  for (int d = 0; d < 256; ++d) sort_by_key(ends[d] - sizes[d], ends[d]);
}

// Some bytes from `depth` on, then how many are left, so that a string sorts before its extensions.
uint64_t key_at(Span value, size_t depth) {
  const size_t left = value.size - depth;
  uint64_t key = std::min(left, kBytesAKey + 1);
  for (size_t i = 0; i < std::min(left, kBytesAKey); ++i) {
    key |= uint64_t{value.data[depth + i]} << (56 - 8 * i);
  }
  return key;
}

struct Tie {
  Keyed* first;
  Keyed* last;
  size_t depth;
};

// Sorts, and notes each run of equal keys that starts before `end`.
void sort_and_note(Tie tie, const Keyed* end, std::vector<Tie>& ties) {
  sort_by_key(tie.first, tie.last);
  for (Keyed *first = tie.first, *last; first != tie.last && first < end; first = last) {
    last = std::find_if(first, tie.last, [&](Keyed item) { return item.key != first->key; });
    if (last - first > 1) ties.push_back({first, last, tie.depth});
  }
}

}  // namespace

std::vector<uint32_t> rank_values(const ValueTable& table, int64_t least, uint64_t most,
                                  bool is_signed) {
  PagedVector<Keyed> items;
  items.reserve(table.size());
  for (uint32_t number = 1; number <= table.size(); ++number) {
    if (table.count(number) >= least) items.push_back({~uint64_t(table.count(number)), number});
  }
  most = std::min<uint64_t>(most, items.size());
  const Keyed* end = items.data() + most;

  // A list, since long common prefixes would overflow the stack of a recursion.
  std::vector<Tie> ties;
  sort_and_note({items.data(), items.data() + items.size(), 0}, end, ties);
  while (!ties.empty()) {
    const Tie tie = ties.back();
    ties.pop_back();
    for (Keyed* at = tie.first; at != tie.last; ++at) {
      if (tie.last - at > 16) table.prefetch(at[16].number);
      at->key = table.holds_bytes() ? key_at(table.bytes(at->number), tie.depth)
                                    : table.integer(at->number) ^ uint64_t { is_signed } << 63;
    }
    sort_and_note({tie.first, tie.last, tie.depth + kBytesAKey}, end, ties);
  }

  std::vector<uint32_t> numbers(most);
  for (uint64_t i = 0; i < most; ++i) numbers[i] = items[i].number;
  return numbers;
}

}  // namespace feedmill
