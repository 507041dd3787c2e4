// From columns to the rows that rows/fold_layout.h describes.
#pragma once

#include <deque>

#include "rows/fold_layout.h"

namespace feedmill::fold {

class RowFolder {
 public:
  explicit RowFolder(const ArrowView& batch);

  const FoldLayout& layout() const { return layout_; }
  // Writes where each row starts, and where the last ends.
  void measure(int64_t* starts) const;
  // Rows with no tail need no `starts`.
  void fill(const int64_t* starts, uint8_t* out) const;

 private:
  struct SourceColumn {
    const uint8_t* data;
    const void* offsets;
    int64_t stored_width;
  };

  void add_source(const ArrowView& array);
  void add_list(const ArrowView& array, const FoldColumn& column);
  // Calls `visit` with a varying column's offsets, at their own width.
  template <typename Visit>
  void visit_offsets(size_t column, Visit visit) const;
  void put_bits(int64_t first, int count, uint8_t* const* heads) const;
  void put_lengths(size_t column, int64_t first, int count, uint8_t* const* heads) const;
  void put_items(size_t column, int64_t first, int count, uint8_t* const* heads,
                 uint8_t** tails) const;

  FoldLayout layout_;
  int64_t rows_;
  std::vector<SourceColumn> sources_;
  std::vector<Bitmap> bits_;
  // What sources point to that the batch does not hold.
  std::deque<std::vector<int64_t>> made_offsets_;
  std::deque<std::vector<uint8_t>> made_items_;
};

}  // namespace feedmill::fold
