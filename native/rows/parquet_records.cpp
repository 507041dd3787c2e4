#include "rows/parquet_records.h"

#include <algorithm>

namespace feedmill {
namespace {

constexpr int64_t tile_bytes = 384 << 10, least_tile_rows = 512;
// Between a tile's columns, so that they do not all compete for the same sets of the cache.
constexpr int64_t gap_bytes = 192;

}  // namespace

ParquetRecords::ParquetRecords(std::deque<ParquetColumn>& columns, const std::string& kinds,
                               std::vector<WantedGroup> wanted, std::vector<WantedGroup> declared)
    : columns_(columns),
      wanted_(std::move(wanted)),
      declared_(std::move(declared)),
      decoded_(columns.size()) {
  int64_t row_bytes = 0;
  for (size_t i = 0; i < columns.size(); ++i) {
    const ColumnShape& shape = columns[i].shape;
    if (shape.is_list || shape.size != size_of_kind(kinds.at(i))) {
      throw std::invalid_argument("a column does not decode to its kind of number");
    }
    row_bytes += shape.size;
  }
  const int64_t fitting = tile_bytes / std::max<int64_t>(1, row_bytes) / least_tile_rows;
  tile_rows_ = std::clamp(fitting * least_tile_rows, least_tile_rows, values_per_step);
  memory_.reset(new uint8_t[tile_rows_ * row_bytes + gap_bytes * columns.size()]);

  uint8_t* data = memory_.get();
  for (size_t i = 0; i < columns.size(); ++i) {
    Decoded& own = decoded_[i];
    own.format[0] = kinds[i];
    own.schema.format = own.format;
    own.buffers[1] = data;
    own.array.n_buffers = 2;
    own.array.buffers = own.buffers;
    schemas_.push_back(&own.schema);
    arrays_.push_back(&own.array);
    data += tile_rows_ * columns[i].shape.size + gap_bytes;
  }
  schema_.format = "+s";
  schema_.children = schemas_.data();
  array_.children = arrays_.data();
  array_.n_children = arrays_.size();
}

ArrowView ParquetRecords::next_tile(int64_t rows) {
  for (size_t i = 0; i < columns_.size(); ++i) {
    ParquetColumn& column = columns_[i];
    Decoded& own = decoded_[i];
    GrowingBuffer& buffer = column.values.data;
    buffer.data = static_cast<uint8_t*>(const_cast<void*>(own.buffers[1]));
    buffer.size = 0;
    buffer.capacity = tile_rows_ * column.shape.size + gap_bytes;
    column.read(rows);
    own.buffers[0] = column.value_validity.bits();
    own.array.null_count = column.value_validity.nulls;
    own.array.length = rows;
  }
  array_.length = rows;
  return {schema_, array_};
}

std::vector<ParquetRecords::Block> ParquetRecords::pack(int64_t skip, int64_t rows) {
  std::vector<Block> blocks;
  Memory rest;
  try {
    for (int64_t some; (some = std::min(skip, tile_rows_)) > 0; skip -= some) next_tile(some);
    for (int64_t some; (some = std::min(rows, tile_rows_)) > 0; rows -= some) {
      const ArrowView tile = next_tile(some);
      Records records(tile, wanted_);
      expect(!records.fault && !Records(tile, declared_).fault);
      // Widths only grow, so that there are few blocks.
      const bool is_alike = !blocks.empty() && records.widen_to(blocks.back().widths);
      const size_t bytes = some * records.stride();
      const bool fits = bytes <= rest.size;
      if (!fits) rest = block_memory(bytes, rows * records.stride());
      if (!fits || !is_alike) blocks.push_back({rest.part(0, 0), records.widths(), 0});
      records.write(rest.data.get());
      rest = rest.part(bytes, rest.size);
      blocks.back().records.size += bytes;
      blocks.back().rows += some;
    }
  } catch (const NeedsFallback&) {
  }
  return blocks;
}

}  // namespace feedmill
