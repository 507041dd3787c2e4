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

ArrowArray UnfoldedBatch::fill(uint8_t* memory) {
  for (size_t c = 0; c < targets_.size(); ++c) {
    targets_[c].validity = reinterpret_cast<uint64_t*>(memory + places_[c].validity);
    targets_[c].offsets = memory + places_[c].offsets;
    targets_[c].data = memory + places_[c].data;
  }
  unfold(layout_, rows_, targets_);
  Node& root = add_node(rows_.count, nullptr, 1, layout_.fields);
  size_t next = 0;
  for (ArrowArray*& child : root.children) child = add_column(next);
  root.array.release = nullptr;
  return root.array;
}

UnfoldedBatch::Node& UnfoldedBatch::add_node(int64_t length, const void* validity, int buffers,
                                             int64_t children) {
  Node& node = nodes_.emplace_back();
  node.children.resize(children);
  node.array.length = length;
  node.array.null_count = length - Bitmap{static_cast<const uint8_t*>(validity)}.count(length);
  node.buffers[0] = node.array.null_count ? validity : nullptr;
  node.array.n_buffers = buffers;
  node.array.buffers = node.buffers;
  node.array.n_children = children;
  node.array.children = node.children.data();
  node.array.release = [](ArrowArray* array) { array->release = nullptr; };
  return node;
}

ArrowArray* UnfoldedBatch::add_column(size_t& next) {
  const size_t own = next++;
  const FoldColumn& column = layout_.columns[own];
  const ColumnBuffers& target = targets_[own];
  if (column.role == FoldColumn::structure) {
    Node& node = add_node(rows_.count, target.validity, 1, column.fields);
    for (ArrowArray*& child : node.children) child = add_column(next);
    return &node.array;
  }
  if (column.role != FoldColumn::flat) {
    Node& node = add_node(rows_.count, target.validity, 1 + (column.role == FoldColumn::list), 1);
    node.buffers[1] = target.offsets;
    node.children[0] = add_items(own);
    ++next;
    return &node.array;
  }
  const bool varies = column.shape == FoldColumn::varying;
  Node& node = add_node(rows_.count, target.validity, 2 + varies, 0);
  node.buffers[1] = target.offsets;
  node.buffers[1 + varies] = target.data;
  return &node.array;
}

ArrowArray* UnfoldedBatch::add_items(size_t list) {
  const ColumnBuffers &items = targets_[list], &flags = targets_[list + 1];
  const auto start = [&](int64_t row) -> int64_t {
    if (layout_.columns[list].has_long_offsets) return load<int64_t>(items.offsets + 8 * row);
    return load<int32_t>(items.offsets + 4 * row);
  };
  std::vector<uint8_t> validity(flags.items ? (items.items + 7) / 8 : 0, 0xff);
  for (int64_t row = 0; row < rows_.count && flags.items; ++row) {
    const auto first = load<int64_t>(flags.offsets + 8 * row);
    const int64_t count = load<int64_t>(flags.offsets + 8 * row + 8) - first;
    if (count && count != start(row + 1) - start(row)) throw_damaged();
    for (int64_t i = 0, item = start(row); i < count; ++i, ++item) {
      validity[item / 8] &= ~((flags.data[first + i] & 1) << item % 8);
    }
  }
  if (flags.items && items.items % 8) validity.back() &= (1 << items.items % 8) - 1;
  Node& node = add_node(items.items, flags.items ? validity.data() : nullptr, 2, 0);
  node.made_validity = std::move(validity);
  node.buffers[1] = items.data;
  return &node.array;
}

}  // namespace feedmill::fold
