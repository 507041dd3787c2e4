#include "rows/unfolded_batch.h"

namespace feedmill::fold {

UnfoldedBatch::UnfoldedBatch(const FoldLayout& layout, RowList rows)
    : layout_(layout), rows_(rows) {
  const auto reserve = [&](int64_t size) {
    // An odd number of cache lines, or columns of one size would compete for the same few.
    return std::exchange(bytes_, bytes_ + ((size + 63) / 64 | 1) * 64);
  };
  const std::vector<int64_t> items = count_items(layout, rows);
  const int64_t bitmap = (rows.count + 63) / 64 * 8;
  for (size_t c = 0; c < items.size(); ++c) {
    const FoldColumn& column = layout.columns[c];
    int64_t offsets = 0, data = rows.count * column.width;
    if (column.shape == FoldColumn::boolean) data = bitmap;
    if (column.shape == FoldColumn::varying) {
      if (!column.has_long_offsets && items[c] > INT32_MAX) {
        throw std::overflow_error("a column outgrows its 32-bit offsets");
      }
      offsets = reserve((rows.count + 1) * (column.has_long_offsets ? 8 : 4));
      data = items[c] * column.width;
    }
    places_.push_back({reserve(bitmap), offsets, reserve(data)});
    targets_.push_back({nullptr, nullptr, nullptr, items[c]});
  }
}

void UnfoldedBatch::fill(uint8_t* memory) {
  for (size_t c = 0; c < targets_.size(); ++c) {
    targets_[c].validity = reinterpret_cast<uint64_t*>(memory + places_[c].validity);
    targets_[c].offsets = memory + places_[c].offsets;
    targets_[c].data = memory + places_[c].data;
  }
  unfold(layout_, rows_, targets_);
}

void UnfoldedBatch::mark_valid_items(size_t list, uint8_t* validity) const {
  const ColumnBuffers &items = targets_[list], &flags = targets_[list + 1];
  const auto start = [&](int64_t row) -> int64_t {
    if (layout_.columns[list].has_long_offsets) return load<int64_t>(items.offsets + 8 * row);
    return load<int32_t>(items.offsets + 4 * row);
  };
  for (int64_t row = 0; row < rows_.count; ++row) {
    const auto first = load<int64_t>(flags.offsets + 8 * row);
    const bool has_flags = load<int64_t>(flags.offsets + 8 * row + 8) > first;
    const int64_t count = start(row + 1) - start(row);
    if (has_flags && load<int64_t>(flags.offsets + 8 * row + 8) != first + count) throw_damaged();
    for (int64_t i = 0, item = start(row); i < count; ++i, ++item) {
      validity[item / 8] |= !(has_flags && flags.data[first + i]) << item % 8;
    }
  }
}

}  // namespace feedmill::fold
