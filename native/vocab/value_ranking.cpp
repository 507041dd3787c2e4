#include "vocab/value_ranking.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace feedmill {
namespace {

constexpr size_t kBytesPerKey = 7;
constexpr ptrdiff_t kFewestForRadix = 96;

struct SortItem {
  uint64_t key;
  uint32_t number;
};

// An in-place radix sort, from the most significant byte in which the keys differ.
void sort_by_key(SortItem* first, SortItem* last) {
  if (last - first < kFewestForRadix) {
    return std::sort(first, last, [](SortItem a, SortItem b) { return a.key < b.key; });
  }
  uint64_t differing = 0;
  for (const SortItem* at = first; at != last; ++at) differing |= at->key ^ first->key;
  if (differing == 0) return;
  const int shift = std::max(0, 56 - __builtin_clzll(differing));
  const auto digit = [shift](SortItem item) { return item.key >> shift & 0xff; };

  std::array<size_t, 256> sizes{};
  for (const SortItem* at = first; at != last; ++at) ++sizes[digit(*at)];
  std::array<SortItem*, 256> next, ends;
  for (int d = 0; d < 256; ++d) {
    next[d] = d ? ends[d - 1] : first;
    ends[d] = next[d] + sizes[d];
  }
  // Each swap puts one item in its final bucket. Unlike following cycles, none waits for the last.
  for (bool unsettled = true; unsettled;) {
    unsettled = false;
    for (int d = 0; d < 256; ++d) {
      for (SortItem* at = next[d]; at < ends[d]; ++at) std::swap(*at, *next[digit(*at)]++);
      unsettled |= next[d] < ends[d];
    }
  }
  for (int d = 0; d < 256; ++d) sort_by_key(ends[d] - sizes[d], ends[d]);
}

// A sort key: up to seven bytes from `depth` on, then how many are left, so that a string sorts
// before longer ones that start with it.
uint64_t key_at(Span value, size_t depth) {
  const size_t left = value.size - depth;
  uint64_t key = std::min(left, kBytesPerKey + 1);
  for (size_t i = 0; i < std::min(left, kBytesPerKey); ++i) {
    key |= uint64_t{value.data[depth + i]} << (56 - 8 * i);
  }
  return key;
}

struct TiedRange {
  SortItem* first;
  SortItem* last;
  size_t depth;
};

// Sorts, and notes each run of equal keys that starts before `end`.
void sort_and_note(TiedRange tie, const SortItem* end, std::vector<TiedRange>& ties) {
  sort_by_key(tie.first, tie.last);
  for (SortItem *first = tie.first, *last; first != tie.last && first < end; first = last) {
    last = std::find_if(first, tie.last, [&](SortItem item) { return item.key != first->key; });
    if (last - first > 1) ties.push_back({first, last, tie.depth});
  }
}

}  // namespace

std::vector<uint32_t> rank_values(const ValueTable& table, int64_t least, uint64_t most,
                                  bool is_signed) {
  HugePageVector<SortItem> items;
  items.reserve(table.size());
  for (uint32_t number = 1; number <= table.size(); ++number) {
    if (table.count(number) >= least) items.push_back({~uint64_t(table.count(number)), number});
  }
  most = std::min<uint64_t>(most, items.size());
  const SortItem* end = items.data() + most;

  // A list, since long common prefixes would overflow the stack of a recursion.
  std::vector<TiedRange> ties;
  sort_and_note({items.data(), items.data() + items.size(), 0}, end, ties);
  while (!ties.empty()) {
    const TiedRange tie = ties.back();
    ties.pop_back();
    for (SortItem* at = tie.first; at != tie.last; ++at) {
      if (tie.last - at > 16) table.prefetch(at[16].number);
      at->key = table.holds_bytes() ? key_at(table.bytes(at->number), tie.depth)
                                    : table.integer(at->number) ^ uint64_t { is_signed } << 63;
    }
    sort_and_note({tie.first, tie.last, tie.depth + kBytesPerKey}, end, ties);
  }

  std::vector<uint32_t> numbers(most);
  for (uint64_t i = 0; i < most; ++i) numbers[i] = items[i].number;
  return numbers;
}

void merge_rankings(const Ranking& a, const Ranking& b, bool holds_bytes, bool is_signed,
                    const Ranking& out) {
  const auto text = [](const Ranking& from, int64_t i) {
    return std::string_view(reinterpret_cast<const char*>(from.bytes) + from.words[i],
                            from.words[i + 1] - from.words[i]);
  };
  const uint64_t sign = uint64_t{is_signed} << 63;
  const auto is_a_first = [&](int64_t i, int64_t j) {
    if (i == a.size || j == b.size) return j == b.size;
    if (a.counts[i] != b.counts[j]) return a.counts[i] > b.counts[j];
    return holds_bytes ? text(a, i) < text(b, j) : (a.words[i] ^ sign) < (b.words[j] ^ sign);
  };
  const Ranking* const both[] = {&b, &a};
  int64_t next[2] = {};
  out.words[0] = 0;
  for (int64_t i = 0; i < out.size; ++i) {
    const bool side = is_a_first(next[1], next[0]);
    const Ranking& from = *both[side];
    const int64_t at = next[side]++;
    out.counts[i] = from.counts[at];
    if (holds_bytes) {
      const std::string_view value = text(from, at);
      std::copy(value.begin(), value.end(), reinterpret_cast<char*>(out.bytes) + out.words[i]);
      out.words[i + 1] = out.words[i] + value.size();
    } else {
      out.words[i] = from.words[at];
    }
  }
}

}  // namespace feedmill
