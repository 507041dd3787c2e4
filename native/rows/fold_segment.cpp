#include "rows/fold_segment.h"

#include "hashing/crc32c.h"

namespace feedmill::fold {
namespace {

uint64_t checksum_of(const uint8_t* segment, size_t size) {
  const uint32_t of_header = crc32c(segment, offsetof(Segment, checksum), 0);
  return crc32c(segment + sizeof(Segment), size - sizeof(Segment), of_header);
}

}  // namespace

int64_t* Segment::begin(const FoldLayout& layout, uint8_t* out) const {
  store<uint64_t>(out + rows_at(layout) - 8, 0);
  store<uint64_t>(out + size(layout) - 8, 0);
  store(out, *this);
  return reinterpret_cast<int64_t*>(out + sizeof(Segment));
}

Segment segment_of(RowList rows, uint64_t first_number) {
  Segment segment{uint64_t(rows.count), 0, first_number};
  for (int64_t i = 0; i < rows.count; ++i) segment.row_bytes += rows.each[i].size;
  return segment;
}

void write_segment(const FoldLayout& layout, const Segment& segment, const FoldedRow* rows,
                   const uint32_t* numbers, uint8_t* out) {
  int64_t* const starts = segment.begin(layout, out);
  if (layout.has_tail) {
    starts[0] = 0;
    for (uint64_t i = 0; i < segment.rows; ++i) starts[i + 1] = starts[i] + rows[i].size;
  }
  std::memcpy(out + segment.numbers_at(layout), numbers, segment.rows * sizeof *numbers);
  join({rows, int64_t(segment.rows)}, out + segment.rows_at(layout));
  store(out + offsetof(Segment, checksum), checksum_of(out, segment.size(layout)));
}

SegmentIndex::SegmentIndex(FoldLayout layout, const std::vector<Span>& runs)
    : layout_(std::move(layout)) {
  for (auto [at, left] : runs) {
    while (left) {
      if (left < sizeof(Segment) || reinterpret_cast<uintptr_t>(at) % 8) throw_damaged();
      const auto segment = load<Segment>(at);
      if (segment.rows > UINT32_MAX || segment.row_bytes > left) throw_damaged();
      const size_t size = segment.size(layout_);
      if (size > left) throw_damaged();
      const bool is_summed = segment.first_number != Segment::kUnnumbered;
      if (is_summed && segment.checksum != checksum_of(at, size)) throw_damaged();
      RowBlock block{at + segment.rows_at(layout_), layout_.head, {}, {}};
      if (layout_.has_tail) {
        block.ragged = {{block.records, reinterpret_cast<const int64_t*>(at + sizeof(Segment))}};
        block.stride = segment.row_bytes;
      } else if (segment.row_bytes != segment.rows * layout_.head) {
        throw_damaged();
      }
      index_.append(std::move(block), 0, segment.rows);
      segments_.push_back(at);
      rows_ += segment.rows, at += size, left -= size;
    }
  }
  index_.finish();
}

std::vector<FoldedRow> SegmentIndex::find(const uint32_t* order, int64_t count) const {
  std::vector<FoldedRow> found(count);
  constexpr int64_t kRun = 256;
  RowPlace places[kRun];
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t size = std::min(kRun, count - first);
    // A loop of its own, so that the cache misses of the next overlap.
    for (int64_t i = 0; i < size; ++i) places[i] = index_.place_of(order[first + i]);
    for (int64_t i = 0; i < size; ++i) {
      const auto [block, row] = places[i];
      if (layout_.has_tail) {
        const uint64_t start = block->ragged[0].offsets[row], last = block->stride;
        const uint64_t end = block->ragged[0].offsets[row + 1];
        if (start > end || end > last) throw_damaged();
        found[first + i] = {block->records + start, end - start, end + kShort <= last};
      } else {
        found[first + i] = {block->records + row * block->stride, uint64_t(block->stride), false};
      }
    }
  }
  return found;
}

void SegmentIndex::write_numbers(uint64_t* out) const {
  for (const uint8_t* at : segments_) {
    const auto segment = load<Segment>(at);
    if (segment.first_number == Segment::kUnnumbered) throw_damaged();
    const uint8_t* const own = at + segment.numbers_at(layout_);
    for (uint64_t i = 0; i < segment.rows; ++i) {
      *out++ = segment.first_number + load<uint32_t>(own + 4 * i);
    }
  }
}

}  // namespace feedmill::fold
