#include "rows/unfold.h"

namespace feedmill::fold {
namespace {

constexpr int kRowsAhead = 24;
constexpr size_t kMostPrefetched = 512;  // The CPU follows a longer run by itself.

// Always inlined, since GCC treats a function that only prefetches as having no effect, and drops
// calls to it.
__attribute__((always_inline)) inline void prefetch(RowList rows, int64_t row) {
  if (row >= rows.count) return;
  const FoldedRow each = rows.each[row];
  const size_t size = std::min<size_t>(each.size, kMostPrefetched);
  for (size_t at = 0; at + 1 < size; at += 64) __builtin_prefetch(each.data + at);
  __builtin_prefetch(each.data + size - (size > 0));
}

// Adds the lengths at `at` to `used` and `total`, unless one of them is stored in a tail.
bool add_short(const FoldedRow* tile, int count, int64_t at, uint64_t* used, int64_t& total) {
  uint8_t lengths[kTile] = {}, longest = 0;
  for (int i = 0; i < count; ++i) lengths[i] = tile[i].data[at];
  for (const uint8_t length : lengths) longest = std::max(longest, length);
  if (longest == kLongLength) return false;
  uint16_t sum = 0;
  for (const uint8_t length : lengths) sum += length;
  for (int i = 0; i < count; ++i) used[i] += lengths[i];
  total += sum;
  return true;
}

void take_bits(const FoldedRow* tile, int count, const std::vector<uint64_t*>& maps, int64_t word) {
  for (size_t byte = 0; 8 * byte < maps.size(); ++byte) {
    uint64_t words[8] = {};
    for (int row = 0; row < count; row += 8) {
      uint64_t square = 0;
      for (int i = 0; i < std::min(8, count - row); ++i) {
        square |= uint64_t{tile[row + i].data[byte]} << 8 * i;
      }
      square = transposed(square);
      for (int bit = 0; bit < 8; ++bit) words[bit] |= (square >> 8 * bit & 255) << row;
    }
    for (size_t bit = 8 * byte; bit < std::min(8 * byte + 8, maps.size()); ++bit) {
      maps[bit][word] = words[bit % 8];
    }
  }
}

void take_fixed(const FoldedRow* tile, int count, int64_t at, int64_t width, uint8_t* out) {
  const auto take_words = [=](auto word) {
    for (int i = 0; i < count; ++i) {
      store(out + i * sizeof word, load<decltype(word)>(tile[i].data + at));
    }
  };
  if (visit_width(width, take_words)) return;
  for (int i = 0; i < count; ++i) std::copy_n(tile[i].data + at, width, out + i * width);
}

// `offsets` starts at the tile's first row. Copies nothing unless all strings are short.
template <typename Offset>
bool take_short(const FoldedRow* tile, int count, int64_t at, const ColumnBuffers target,
                Offset* offsets, const uint8_t** tails) {
  int64_t filled = offsets[0];
  uint8_t longest = 0;
  for (int i = 0; i < count; ++i) {
    const uint8_t length = tile[i].data[at];
    longest = std::max(longest, length);
    offsets[i + 1] = filled += length;
  }
  if (longest > kShort || filled + kShort > target.items) return false;
  scatter(count,
          [=](int64_t i) { return std::pair(target.data + offsets[i], load<Short>(tails[i])); });
  for (int i = 0; i < count; ++i) tails[i] += offsets[i + 1] - offsets[i];
  return true;
}

template <typename Offset>
void take_varying(const FoldedRow* tile, int count, bool has_slack, const FoldColumn column,
                  const ColumnBuffers target, Offset* offsets, const uint8_t** tails) {
  if (has_slack && column.width == 1 &&
      take_short(tile, count, column.at, target, offsets, tails)) {
    return;
  }
  int64_t filled = offsets[0];
  for (int i = 0; i < count; ++i) {
    const uint8_t *const head = tile[i].data + column.at, *tail = tails[i];
    int64_t length = head[0];
    if (length == kLongLength) {
      length = load<int64_t>(tail);
      tail += 8;
    }
    const int64_t stored_width = column.narrows() ? head[1] : column.width;
    tails[i] = tail + length * stored_width;
    resize_items(tail, stored_width, target.data + filled * column.width, column.width, length);
    offsets[i + 1] = filled += length;
  }
}

}  // namespace

void throw_damaged() { throw std::invalid_argument("a folded row is damaged"); }

std::vector<int64_t> count_items(const FoldLayout& layout, RowList rows) {
  std::vector<int64_t> items(layout.columns.size());
  const uint64_t head = layout.head;
  uint64_t used[kTile];
  for (int64_t first = 0; first < rows.count; first += kTile) {
    const FoldedRow* const tile = rows.each + first;
    const int count = std::min<int64_t>(kTile, rows.count - first);
    for (int i = 0; i < count; ++i) {
      if (tile[i].size < head) throw_damaged();
      if (layout.has_tail) prefetch(rows, first + kTile + i);
      used[i] = head;
    }
    for (size_t c = 0; c < items.size(); ++c) {
      const FoldColumn column = layout.columns[c];
      if (column.shape != FoldColumn::varying) continue;
      const bool narrows = column.narrows();
      if (column.width == 1 && add_short(tile, count, column.at, used, items[c])) continue;
      uint64_t total = 0;
      for (int i = 0; i < count; ++i) {
        uint64_t length = tile[i].data[column.at], width = column.width;
        if (narrows) {
          width = tile[i].data[column.at + 1];
          if (width > uint64_t(column.width) || !visit_width(width, [](auto) {})) throw_damaged();
        }
        if (length == kLongLength) {
          if (used[i] + 8 > tile[i].size) throw_damaged();
          length = load<uint64_t>(tile[i].data + used[i]);
          if (width && length > tile[i].size) throw_damaged();
          used[i] += 8;
        }
        used[i] += length * width;
        total += length;
      }
      items[c] += total;
    }
    for (int i = 0; i < count; ++i) {
      if (used[i] != tile[i].size) throw_damaged();
    }
  }
  return items;
}

void unfold(const FoldLayout& layout, RowList rows, const std::vector<ColumnBuffers>& targets) {
  std::vector<uint64_t*> maps(layout.bits);
  for (size_t c = 0; c < targets.size(); ++c) {
    const FoldColumn& column = layout.columns[c];
    maps[c] = targets[c].validity;
    if (column.shape == FoldColumn::boolean) {
      maps[column.at] = reinterpret_cast<uint64_t*>(targets[c].data);
    } else if (column.shape == FoldColumn::varying) {
      std::fill_n(targets[c].offsets, column.has_long_offsets ? 8 : 4, 0);
    }
  }
  const uint8_t* tails[kTile];
  for (int64_t first = 0; first < rows.count; first += kTile) {
    const FoldedRow* const tile = rows.each + first;
    const int count = std::min<int64_t>(kTile, rows.count - first);
    bool has_slack = true;
    for (int i = 0; i < count; ++i) {
      prefetch(rows, first + kTile + i);
      has_slack &= tile[i].has_slack;
      tails[i] = tile[i].data + layout.head;
    }
    take_bits(tile, count, maps, first / kTile);
    for (size_t c = 0; c < targets.size(); ++c) {
      const FoldColumn& column = layout.columns[c];
      const ColumnBuffers& target = targets[c];
      if (column.shape == FoldColumn::fixed) {
        take_fixed(tile, count, column.at, column.width, target.data + first * column.width);
      } else if (column.shape == FoldColumn::varying && column.has_long_offsets) {
        auto* const offsets = reinterpret_cast<int64_t*>(target.offsets);
        take_varying(tile, count, has_slack, column, target, offsets + first, tails);
      } else if (column.shape == FoldColumn::varying) {
        auto* const offsets = reinterpret_cast<int32_t*>(target.offsets);
        take_varying(tile, count, has_slack, column, target, offsets + first, tails);
      }
    }
  }
}

void join(RowList rows, uint8_t* out) {
  for (int64_t row = 0; row < rows.count; ++row) {
    prefetch(rows, row + kRowsAhead);
    out = std::copy_n(rows.each[row].data, rows.each[row].size, out);
  }
}

}  // namespace feedmill::fold
