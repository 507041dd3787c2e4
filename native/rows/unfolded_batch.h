// Folded rows as columns again, side by side in one block of memory.
#pragma once

#include "rows/unfold.h"

namespace feedmill::fold {

class UnfoldedBatch {
 public:
  // Checks and measures the rows. They and the layout must outlive this.
  UnfoldedBatch(const FoldLayout& layout, RowList rows);

  int64_t bytes() const { return bytes_; }
  void fill(uint8_t* memory);

  int64_t rows() const { return rows_.count; }
  const FoldLayout& layout() const { return layout_; }
  const ColumnBuffers& column(size_t number) const { return targets_[number]; }
  // For a list whose null flags have items: sets the bit of each item that is not null.
  void mark_valid_items(size_t list, uint8_t* validity) const;

 private:
  struct Places {
    int64_t validity, offsets, data;
  };

  const FoldLayout& layout_;
  RowList rows_;
  int64_t bytes_ = 0;
  std::vector<Places> places_;
  std::vector<ColumnBuffers> targets_;
};

}  // namespace feedmill::fold
