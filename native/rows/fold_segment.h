// Folded rows as one run of bytes, which is the same in memory and in a spill file.
//
// A segment is a header, then each row's start and the last one's end if the rows have tails, then
// their numbers if it keeps those, then the rows. Each part is padded to eight bytes.
#pragma once

#include "rows/gather.h"
#include "rows/unfold.h"

namespace feedmill::fold {

struct Segment {
  static constexpr uint64_t kUnnumbered = ~uint64_t{0};

  uint64_t rows;
  uint64_t row_bytes;
  uint64_t first_number;  // to which each row's own 32 bits are added
  uint64_t checksum = 0;  // of all else, if it is numbered, since only those are spilled

  int64_t numbers_at(const FoldLayout& layout) const {
    return sizeof(Segment) + (layout.has_tail ? 8 * (rows + 1) : 0);
  }
  int64_t rows_at(const FoldLayout& layout) const {
    return numbers_at(layout) + (first_number == kUnnumbered ? 0 : (rows + 1) / 2 * 8);
  }
  int64_t size(const FoldLayout& layout) const { return rows_at(layout) + (row_bytes + 7) / 8 * 8; }

  // Writes the header and the padding. Gives the place for the starts.
  int64_t* begin(const FoldLayout& layout, uint8_t* out) const;
};

// The segment that these rows would make.
Segment segment_of(RowList rows, uint64_t first_number);
void write_segment(const FoldLayout& layout, const Segment& segment, const FoldedRow* rows,
                   const uint32_t* numbers, uint8_t* out);

// The rows of many segments, numbered as if they were one.
class SegmentIndex {
 public:
  // Each of `runs` is some segments end to end, aligned to eight bytes. They must outlive this.
  SegmentIndex(FoldLayout layout, const std::vector<Span>& runs);

  const FoldLayout& layout() const { return layout_; }
  int64_t rows() const { return rows_; }
  std::vector<FoldedRow> find(const uint32_t* order, int64_t count) const;
  void write_numbers(uint64_t* out) const;

 private:
  FoldLayout layout_;
  std::vector<const uint8_t*> segments_;
  RowIndex index_;  // where rows have tails, a block's stride is where its last row ends
  int64_t rows_ = 0;
};

}  // namespace feedmill::fold
