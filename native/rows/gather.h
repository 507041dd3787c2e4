// Fetches rows, in any order, from blocks of the records that rows/packer.h describes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace feedmill {

// The matrix that one group of a record's columns is gathered into.
struct MatrixShape {
  int64_t columns;
  int size;      // of a value
  bool by_rows;  // [rows, columns], or else [columns, rows]
};

// Data of varying length. A row owns the bytes from offsets[row] up to offsets[row + 1].
struct RaggedBuffer {
  const uint8_t* bytes;
  const int64_t* offsets;
};

struct RowBlock {
  struct Segment {
    int64_t offset;
    int width;
  };
  const uint8_t* records;
  int64_t stride;
  std::vector<Segment> segments;  // one for each MatrixShape
  std::vector<RaggedBuffer> ragged;
};

struct RowPlace {
  const RowBlock* block;
  int64_t row;
};

// Runs of rows from blocks, numbered from 0 as if they were one.
class RowIndex {
 public:
  void append(RowBlock block, int64_t start, int64_t stop);
  void finish();

  RowPlace place_of(int64_t row) const {
    if (row < 0 || row >= rows_) throw std::out_of_range("a row is outside the blocks");
    uint32_t block = hints_[row >> hint_bits_];
    while (ends_[block] <= row) ++block;
    return {&blocks_[block], row + shifts_[block]};
  }

 private:
  std::vector<RowBlock> blocks_;
  std::vector<int64_t> ends_;
  std::vector<int64_t> shifts_;  // from a row's number here to its number in the block
  std::vector<uint32_t> hints_;  // the block that holds row i << hint_bits_
  int hint_bits_ = 0;
  int64_t rows_ = 0;
};

// Batches that follow each other.
struct Gathering {
  std::vector<MatrixShape> matrices;
  std::vector<RowPlace> places;  // of all their rows
  std::vector<int64_t> counts;   // of each one's rows
  std::vector<uint8_t*> outs;    // for each one, its matrices
};

void gather_records(const Gathering& job);

int64_t ragged_size(const RowPlace* places, int64_t rows, size_t index);
void gather_ragged(const RowPlace* places, int64_t rows, size_t index, uint8_t* out);

}  // namespace feedmill
