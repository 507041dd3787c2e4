#include <algorithm>
#include <tuple>

#include "base/unrolled_loop.h"
#include "hashing/fingerprint.h"
#include "profile/scan.h"

namespace feedmill::profile {
namespace {

constexpr int64_t kAhead = 8 * kChunk;

struct HashedText {
  std::string_view view;
  uint64_t prefix;  // the first eight bytes, which order as the string does unless they tie
  int64_t key;
};

uint64_t big_endian(const char* data) { return __builtin_bswap64(load<uint64_t>(data)); }

uint64_t first_bytes(uint64_t word, int64_t count) {
  // In two steps, since a shift by all 64 bits is undefined.
  const uint64_t half = 4 * (8 - std::clamp<int64_t>(count, 0, 8));
  return word >> half >> half << half << half;
}

// The part of a key that comes from a string's second eight bytes and its size, for strings of up
// to 16 bytes.
uint64_t salt(uint64_t second, uint64_t size) { return mix64(second + size * 0xd6e8feb86659fd93); }

// The strings of a chunk that are not null.
template <typename Offset>
struct TextChunk {
  std::string_view view(int i) const { return {data + starts[i], size_t(sizes[i])}; }
  HashedText operator[](int i) const { return {view(i), prefixes[i], keys[i]}; }
  bool may_tie() const { return shortest != longest || longest > 8; }

  // Takes the chunk from `start`.
  void fill(const ArrowView& values, const Offset* offsets, int64_t start) {
    data = reinterpret_cast<const char*>(values.byte_data());
    if (fill_evenly(values, offsets, start)) return hash(offsets[values.length()]);
    const auto take = [this, offsets](int64_t place, int64_t row) {
      const Offset first = offsets[row], end = offsets[row + 1];
      starts[place] = first;
      sizes[place] = end - first;
    };
    count = each_valid(values.validity(), start, values.length(), take);
    if (!count) return;
    std::tie(shortest, longest) = range_of(sizes, count);
    hash(offsets[values.length()]);
  }

  // A fast path for ids: if all strings have one size and nulls take no bytes, the strings are
  // evenly spaced.
  bool fill_evenly(const ArrowView& values, const Offset* all_offsets, int64_t start) {
    const Offset* const offsets = all_offsets + start;
    const int rows = std::min<int64_t>(kChunk, values.length() - start);
    const Bitmap valid = values.validity();
    int first = 0;
    while (first < rows && !valid[start + first]) ++first;
    const Offset size = first < rows ? offsets[first + 1] - offsets[first] : 0;
    if (!size || (offsets[rows] - offsets[0]) % size) return false;
    alignas(64) uint8_t is_valid[kChunk];
    unpack(valid, start, rows, is_valid);
    Offset uneven = 0;
    for (int i = 0; i < rows; ++i) uneven |= (offsets[i + 1] - offsets[i]) ^ (size & -is_valid[i]);
    if (uneven) return false;
    shortest = longest = size;
    const int strings = count = (offsets[rows] - offsets[0]) / size;
    const Offset begin = offsets[0];
    for (int i = 0; i < strings; ++i) starts[i] = begin + i * size, sizes[i] = size;
    return true;
  }

  void hash(int64_t end) {
    // Loads whole words, whatever the size: a branch on that would often be mispredicted.
    const int size = count;
    int safe = size;
    alignas(64) uint64_t seconds[kChunk];
    for (; safe && end - starts[safe - 1] < 16; --safe) {
      char padded[16] = {};
      view(safe - 1).copy(padded, sizeof padded);
      prefixes[safe - 1] = big_endian(padded);
      seconds[safe - 1] = big_endian(padded + 8);
    }
    const char* const bytes = data;
    // Prefetches the next chunk's first strings while this one's are worked on.
    for (int64_t at = starts[size - 1]; at < std::min(end, starts[size - 1] + kAhead); at += 64) {
      __builtin_prefetch(bytes + at, 0, 2);
    }
    if (shortest == 8 && starts[size - 1] - starts[0] == 8 * (size - 1)) {
      const char* const words = bytes + starts[0];
      for (int i = 0; i < safe; ++i) prefixes[i] = big_endian(words + 8 * i);
    } else {
      for (int i = 0; i < safe; ++i) prefixes[i] = big_endian(bytes + starts[i]);
    }
    if (!may_tie()) {
      const uint64_t mask = first_bytes(UINT64_MAX, longest), same = salt(0, longest);
      for (int i = 0; i < size; ++i) keys[i] = (prefixes[i] &= mask) ^ same;
      return;
    }
    for (int i = 0; i < safe; ++i) seconds[i] = big_endian(bytes + starts[i] + 8);
    for (int i = 0; i < size; ++i) {
      prefixes[i] = first_bytes(prefixes[i], sizes[i]);
      keys[i] = prefixes[i] ^ salt(first_bytes(seconds[i], sizes[i] - 8), sizes[i]);
    }
    if (longest <= 16) return;
    const auto* const unsigned_bytes = reinterpret_cast<const uint8_t*>(bytes);
    each_matching(
        size, [&](int i) { return sizes[i] > 16; },
        [&](int i) { keys[i] = fingerprint64(unsigned_bytes + starts[i], sizes[i]); });
  }

  alignas(64) Offset starts[kChunk], sizes[kChunk];
  alignas(64) uint64_t prefixes[kChunk];
  alignas(64) int64_t keys[kChunk];
  const char* data;
  int count;
  Offset shortest, longest;
};

// Widens `bound` to cover the chunk, whose furthest prefix in the order `beyond` is `extreme`.
template <typename Compare, typename Chunk>
void widen(HashedText& bound, Compare beyond, uint64_t extreme, const Chunk& texts) {
  if (beyond(bound.prefix, extreme)) return;
  const auto consider = [&](int i) {
    if (texts.keys[i] != bound.key && beyond(texts.view(i), bound.view)) bound = texts[i];
  };
  if (texts.may_tie()) {
    each_matching(texts.count, [&](int i) { return texts.prefixes[i] == extreme; }, consider);
  } else {
    consider(std::find(texts.prefixes, texts.prefixes + texts.count, extreme) - texts.prefixes);
  }
}

template <typename Chunk>
void add_order(const Chunk& texts, std::string_view before, Summary& summary) {
  auto [rises, falls] = rises_and_falls(texts.prefixes, texts.count);
  summary.rises += rises + (texts.view(0) > before);
  summary.falls += falls + (texts.view(0) < before);
  if (!texts.may_tie()) return;
  const auto ties = [&](int i) {
    return (texts.prefixes[i] == texts.prefixes[i + 1]) & (texts.keys[i] != texts.keys[i + 1]);
  };
  int64_t tied = 0, tied_rises = 0;
  each_matching(texts.count - 1, ties, [&](int i) {
    ++tied;
    tied_rises += texts.view(i + 1) > texts.view(i);
  });
  summary.rises += tied_rises;
  summary.falls += tied - tied_rises;
}

void add_sizes(int64_t total, int64_t shortest, int64_t longest, Summary& summary) {
  summary.total += total;
  summary.shortest = std::min(summary.shortest, shortest);
  summary.longest = std::max(summary.longest, longest);
}

template <typename Offset>
void scan_plain(const ArrowView& values, const Offset* offsets, ScanTargets scan) {
  Summary& summary = scan.summary;
  TextChunk<Offset> texts;
  HashedText last{}, low{}, high{};
  const auto view = [&](int i) { return texts.view(i); };
  for (int64_t start = 0; start < values.length(); start += kChunk) {
    texts.fill(values, offsets, start);
    const int count = texts.count;
    if (!count) continue;
    if (!summary.count) {
      last = low = high = texts[0];
      summary.first.text = Excerpt(last.view);
    }
    add_order(texts, last.view, summary);
    Offset total = 0;
    for (int i = 0; i < count; ++i) total += texts.sizes[i];
    add_sizes(total, texts.shortest, texts.longest, summary);
    const auto [least, greatest] = range_of(texts.prefixes, count);
    widen(low, std::less<>(), least, texts);
    widen(high, std::greater<>(), greatest, texts);
    last = texts[count - 1];
    summary.sample.take(count, [&](int i) { return texts.keys[i]; }, view);
    summary.count += count;
    scan.counter.add_texts(texts.keys, count, view);
  }
  summary.last.text = Excerpt(last.view);
  summary.low.text = Excerpt(low.view);
  summary.high.text = Excerpt(high.view);
}

// A dictionary's distinct strings in order, and where each of its entries stands among them.
struct SortedDictionary {
  template <typename Offset>
  SortedDictionary(const ArrowView& values, const Offset* offsets) : places(values.length()) {
    std::vector<std::pair<HashedText, int64_t>> entries;
    TextChunk<Offset> chunk;
    for (int64_t start = 0; start < values.length(); start += kChunk) {
      chunk.fill(values, offsets, start);
      for (int i = 0; i < chunk.count; ++i) entries.emplace_back(chunk[i], start + i);
    }
    std::sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) {
      return std::tie(a.first.prefix, a.first.view) < std::tie(b.first.prefix, b.first.view);
    });
    for (const auto& [text, index] : entries) {
      if (texts.empty() || texts.back().key != text.key) texts.push_back(text);
      places[index] = texts.size() - 1;
    }
  }

  std::vector<HashedText> texts;
  std::vector<int32_t> places;
};

// Profiles the rows by their positions in the sorted dictionary, then maps those back to strings.
void scan_dictionary(const SortedDictionary& entries, const ArrowView& indices, ScanTargets scan) {
  Summary& summary = scan.summary;
  std::vector<int64_t> counts(entries.texts.size());
  const uint32_t* const stored = indices.values<uint32_t>();
  const int32_t* const place_of = entries.places.data();
  alignas(64) uint32_t gathered[kChunk];
  alignas(64) int32_t places[kChunk];
  for (int64_t start = 0; start < indices.length(); start += kChunk) {
    const auto [codes, count] = valid_values(indices, stored, start, gathered);
    if (!count) continue;
    if (range_of(codes, count).second >= entries.places.size()) {
      throw std::invalid_argument("an index leads outside its dictionary");
    }
    unrolled_loop(
        count, [&, codes = codes](int64_t i) { return places[i] = place_of[codes[i]]; },
        [count_of = counts.data()](int32_t place) { ++count_of[place]; });
    const auto [low, high] = range_of(places, count);
    summary.add_keys(places, count, low, high);
    summary.sample.take(
        count, [&](int i) { return entries.texts[places[i]].key; },
        [&](int i) { return entries.texts[places[i]].view; });
  }
  if (!summary.count) return;
  for (Bound* bound : {&summary.first, &summary.last, &summary.low, &summary.high}) {
    *bound = {0, Excerpt(entries.texts[bound->key].view)};
  }
  for (size_t i = 0; i < counts.size(); ++i) {
    if (!counts[i]) continue;
    const int64_t size = entries.texts[i].view.size();
    scan.counter.add({entries.texts[i].key, counts[i], entries.texts[i].view, size});
    add_sizes(size * counts[i], size, size, summary);
  }
}

}  // namespace

void scan_texts(const ArrowView& values, const ArrowView* indices, ScanTargets scan) {
  if (!values.is_bytes()) values.refuse();
  if (indices && !indices->is_one_of("i")) indices->refuse();
  const auto run = [&](const auto* offsets) {
    if (!indices) return vectorised([&] { scan_plain(values, offsets, scan); });
    const SortedDictionary entries(values, offsets);
    vectorised([&] { scan_dictionary(entries, *indices, scan); });
  };
  values.is_one_of("uz") ? run(values.values<int32_t>()) : run(values.offsets().data());
}

}  // namespace feedmill::profile
