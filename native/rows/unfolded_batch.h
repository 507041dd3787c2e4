// Folded rows as an Arrow batch again, with its columns side by side in one block of memory.
#pragma once

#include <deque>

#include "rows/unfold.h"

namespace feedmill::fold {

class UnfoldedBatch {
 public:
  // Checks and measures the rows. They and the layout must last until `fill` has returned.
  UnfoldedBatch(const FoldLayout& layout, RowList rows);
  UnfoldedBatch(const UnfoldedBatch&) = delete;

  int64_t bytes() const { return bytes_; }
  // Gives a struct of the columns, which points into `memory` and into this. It has no `release`.
  ArrowArray fill(uint8_t* memory);

 private:
  struct Places {
    int64_t validity, offsets, data;
  };
  struct Node {
    ArrowArray array{};
    const void* buffers[3] = {};
    std::vector<ArrowArray*> children;
    std::vector<uint8_t> made_validity;
  };

  Node& add_node(int64_t length, const void* validity, int buffers, int64_t children);
  // The array of the column `next`, which it moves past that and its parts.
  ArrowArray* add_column(size_t& next);
  ArrowArray* add_items(size_t list);

  const FoldLayout& layout_;
  RowList rows_;
  int64_t bytes_ = 0;
  std::vector<Places> places_;
  std::vector<ColumnBuffers> targets_;
  std::deque<Node> nodes_;
};

}  // namespace feedmill::fold
