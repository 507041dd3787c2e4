#include "rows/fold.h"

#include <numeric>

namespace feedmill::fold {
namespace {

const uint8_t* fixed_data(const ArrowView& array, int64_t width) {
  const Bitmap buffer = array.bitmap(1);
  return buffer.bits + buffer.offset * width;
}

// The fewest bytes that hold every one of the items.
int64_t narrowest(const uint8_t* items, int64_t count, int64_t width) {
  uint64_t seen = 0;
  visit_width(width, [&](auto bits) {
    // In runs, to stop early where nothing can be saved.
    for (int64_t first = 0; first < count && !(bits >> 4 * sizeof bits); first += 4096) {
      const int64_t end = std::min(first + 4096, count);
      for (int64_t i = first; i < end; ++i) bits |= load<decltype(bits)>(items + i * sizeof bits);
    }
    seen = bits;
  });
  return seen >> 32 ? 8 : seen >> 16 ? 4 : seen >> 8 ? 2 : 1;
}

// Up to 64 bits from `first`. Those past `count` are unspecified.
uint64_t word_of(Bitmap map, int64_t first, int count) {
  if (!map.bits) return ~uint64_t{0};
  const uint8_t* const bytes = map.bits + (map.offset + first) / 8;
  const int shift = (map.offset + first) % 8;
  uint64_t word = 0;
  if (count == 64) {
    word = load<uint64_t>(bytes) >> shift;
    return shift ? word | uint64_t{bytes[8]} << (64 - shift) : word;
  }
  for (int i = 0; i < count; ++i) word |= uint64_t{map[first + i]} << i;
  return word;
}

void put_fixed(const uint8_t* values, int64_t width, int count, uint8_t* const* heads, int64_t at) {
  const auto put_words = [=](auto word) {
    scatter(count, [=](int64_t i) {
      return std::pair(heads[i] + at, load<decltype(word)>(values + i * sizeof word));
    });
  };
  if (visit_width(width, put_words)) return;
  for (int i = 0; i < count; ++i) std::copy_n(values + i * width, width, heads[i] + at);
}

}  // namespace

template <typename Visit>
void RowFolder::visit_offsets(size_t column, Visit visit) const {
  const void* const offsets = sources_[column].offsets;
  const FoldColumn& kind = layout_.columns[column];
  // A list's are always those that add_list made.
  if (kind.has_long_offsets || kind.role == FoldColumn::list) {
    return visit(static_cast<const int64_t*>(offsets));
  }
  visit(static_cast<const int32_t*>(offsets));
}

RowFolder::RowFolder(const ArrowView& batch)
    : layout_(batch), rows_(batch.length()), bits_((layout_.bits + 7) / 8 * 8) {
  for (int64_t i = 0; i < layout_.fields && rows_; ++i) add_source(batch.field(i));
}

void RowFolder::add_source(const ArrowView& array) {
  const FoldColumn& column = layout_.columns[sources_.size()];
  bits_[sources_.size()] = array.validity();
  if (array.is_list()) return add_list(array, column);
  SourceColumn& source = sources_.emplace_back(SourceColumn{nullptr, nullptr, column.width});
  if (column.role == FoldColumn::structure) {
    for (int64_t i = 0; i < column.fields; ++i) add_source(array.field(i));
  } else if (column.shape == FoldColumn::boolean) {
    bits_[column.at] = array.bitmap(1);
  } else if (column.shape == FoldColumn::fixed) {
    source.data = fixed_data(array, column.width);
  } else {
    source.data = array.byte_data();
    source.offsets = fixed_data(array, column.has_long_offsets ? 8 : 4);
  }
}

void RowFolder::add_list(const ArrowView& array, const FoldColumn& column) {
  std::vector<int64_t>& ends = made_offsets_.emplace_back(array.offsets());
  const ArrowView items = array.child(0, ends[0], ends[rows_] - ends[0]);
  const Bitmap has_row = array.validity(), has_item = items.validity();
  const int64_t width = column.width, first = ends[0];
  const uint8_t* data = fixed_data(items, width);
  // What lies under a null row is dropped, since some of Arrow's writers fail on it.
  const auto is_kept = [&](int64_t row) { return column.role != FoldColumn::list || has_row[row]; };
  bool hides = false;
  for (int64_t row = 0; row < rows_ && has_row.bits; ++row) {
    hides |= !is_kept(row) && ends[row + 1] > ends[row];
  }
  std::vector<uint8_t>& flags = made_items_.emplace_back();
  std::vector<uint8_t>& kept = made_items_.emplace_back();
  ends[0] = 0;
  for (int64_t row = 0, start = 0, stop; row < rows_; ++row, start = stop) {
    stop = ends[row + 1] - first;
    ends[row + 1] = ends[row];
    if (!is_kept(row)) continue;
    ends[row + 1] += stop - start;
    for (int64_t i = start; has_item.bits && i < stop; ++i) flags.push_back(!has_item[i]);
    if (hides) kept.insert(kept.end(), data + start * width, data + stop * width);
  }
  if (hides) data = kept.data();
  const int64_t stored_width = column.narrows() ? narrowest(data, ends[rows_], width) : width;
  sources_.push_back({data, ends.data(), stored_width});
  const auto& flag_ends = has_item.bits ? ends : made_offsets_.emplace_back(rows_ + 1);
  sources_.push_back({flags.data(), flag_ends.data(), 1});
}

void RowFolder::measure(int64_t* starts) const {
  starts[0] = 0;
  // A few thousand rows at a time, so that their sizes stay in the cache.
  for (int64_t first = 0; first < rows_; first += 2048) {
    const int64_t count = std::min<int64_t>(2048, rows_ - first);
    int64_t* const sizes = starts + first + 1;
    std::fill_n(sizes, count, layout_.head);
    for (size_t c = 0; c < sources_.size(); ++c) {
      if (layout_.columns[c].shape != FoldColumn::varying) continue;
      visit_offsets(c, [=, width = sources_[c].stored_width](const auto* offsets) {
        const auto add = [=, at = offsets + first](auto unit) {
          for (int64_t i = 0; i < count; ++i) {
            const auto length = at[i + 1] - at[i];
            sizes[i] += int64_t{length} * unit + (length >= kLongLength ? 8 : 0);
          }
        };
        width == 1 ? add(std::integral_constant<int, 1>()) : add(width);
      });
    }
    std::partial_sum(sizes - 1, sizes + count, sizes - 1);
  }
}

void RowFolder::put_bits(int64_t first, int count, uint8_t* const* heads) const {
  for (size_t byte = 0; byte < bits_.size() / 8; ++byte) {
    uint64_t words[8];
    for (int bit = 0; bit < 8; ++bit) words[bit] = word_of(bits_[8 * byte + bit], first, count);
    for (int row = 0; row < count; row += 8) {
      uint64_t square = 0;
      for (int bit = 0; bit < 8; ++bit) square |= (words[bit] >> row & 255) << 8 * bit;
      square = transposed(square);
      scatter(std::min(8, count - row), [=](int64_t i) {
        return std::pair(heads[row + i] + byte, uint8_t(square >> 8 * i));
      });
    }
  }
}

void RowFolder::put_lengths(size_t c, int64_t first, int count, uint8_t* const* heads) const {
  const int64_t at = layout_.columns[c].at;
  visit_offsets(c, [=](const auto* offsets) {
    scatter(count, [=](int64_t i) {
      const int64_t length = offsets[first + i + 1] - offsets[first + i];
      return std::pair(heads[i] + at, uint8_t(std::min<int64_t>(length, kLongLength)));
    });
  });
  if (!layout_.columns[c].narrows()) return;
  for (int i = 0; i < count; ++i) heads[i][at + 1] = sources_[c].stored_width;
}

// `heads` has count + 1 pointers. Vector stores may overwrite any of those heads but the first, so
// heads are written after the items.
void RowFolder::put_items(size_t c, int64_t first, int count, uint8_t* const* heads,
                          uint8_t** tails) const {
  const int64_t width = layout_.columns[c].width, stored_width = sources_[c].stored_width;
  const int64_t head = layout_.head, rows_left = rows_ - first;
  const uint8_t* const data = sources_[c].data;
  visit_offsets(c, [=](const auto* all_offsets) {
    const auto* const offsets = all_offsets + first;
    // Counts the reasons why the strings cannot all be copied as whole vectors.
    int obstacles =
        width != 1 || count == rows_left || offsets[rows_left] - offsets[count] < kShort;
    for (int i = 0; i < count; ++i) obstacles += offsets[i + 1] - offsets[i] > kShort;
    for (int i = 0; i < count && head < kShort; ++i) {
      obstacles += heads[i + 1] + head - tails[i] < kShort;
    }
    if (!obstacles) {
      scatter(count,
              [=](int64_t i) { return std::pair(tails[i], load<Short>(data + offsets[i])); });
      for (int i = 0; i < count; ++i) tails[i] += offsets[i + 1] - offsets[i];
      return;
    }
    for (int i = 0; i < count; ++i) {
      const int64_t length = offsets[i + 1] - offsets[i];
      uint8_t* tail = tails[i];
      if (length >= kLongLength) {
        store(tail, length);
        tail += 8;
      }
      tails[i] = tail + length * stored_width;
      resize_items(data + offsets[i] * width, width, tail, stored_width, length);
    }
  });
}

void RowFolder::fill(const int64_t* starts, uint8_t* out) const {
  uint8_t *heads[kTile + 1], *tails[kTile];
  const int64_t head = layout_.head;
  for (int64_t first = 0; first < rows_; first += kTile) {
    const int count = std::min<int64_t>(kTile, rows_ - first);
    for (int i = 0; i <= count; ++i) {
      heads[i] = out + (starts ? starts[first + i] : (first + i) * head);
    }
    for (int i = 0; i < count; ++i) tails[i] = heads[i] + head;
    for (size_t c = 0; c < sources_.size(); ++c) {
      if (layout_.columns[c].shape == FoldColumn::varying) put_items(c, first, count, heads, tails);
    }
    put_bits(first, count, heads);
    for (size_t c = 0; c < sources_.size(); ++c) {
      const FoldColumn& column = layout_.columns[c];
      if (column.shape == FoldColumn::varying) put_lengths(c, first, count, heads);
      if (column.shape == FoldColumn::fixed) {
        put_fixed(sources_[c].data + first * column.width, column.width, count, heads, column.at);
      }
    }
  }
}

}  // namespace feedmill::fold
