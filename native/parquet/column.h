// Decodes a Parquet column of numbers or strings, or of lists of them, a batch at a time.
#pragma once

#include <vector>

#include "parquet/values.h"

namespace feedmill {

struct ColumnShape {
  int stored_size, size;  // as ValueDecoder takes them
  bool has_null_values, is_list, has_null_lists;
  int64_t rows, levels;
};

class ValidityBuilder {
 public:
  void clear() { size = nulls = 0; }
  // As in ValueDecoder::add, but `is_set` must have room for eight more bytes.
  void add(int64_t slots, int64_t present, uint8_t* is_set);
  const uint8_t* bits() const { return bits_.data(); }

  int64_t size = 0, nulls = 0;

 private:
  std::vector<uint8_t> bits_;  // written only once there is a null
};

class ParquetColumn {
 public:
  ParquetColumn(ColumnChunk chunk, ColumnShape shape);

  // Decodes the next rows into the buffers below, which must be empty. Throws NeedsFallback.
  void read(int64_t rows);

  const ColumnShape shape;
  ValueDecoder values;
  GrowingBuffer list_offsets;
  ValidityBuilder value_validity, list_validity;

 private:
  int64_t levels_in_page();
  void read_flat(int64_t rows);
  void read_lists(int64_t rows);
  bool refill_levels();
  int64_t add_full_lists(int64_t rows);
  int64_t add_any_lists(int64_t rows);
  void add_values(int64_t slots, int64_t present, uint8_t* is_set);

  PageReader pages_;
  const uint8_t full_level_;  // the definition level of a value that is not null
  int64_t rows_left_, levels_unopened_, left_in_page_ = 0;
  RleDecoder repetitions_, definitions_;

  // Repetition and definition levels, decoded ahead since a list ends only where the next begins.
  std::vector<uint8_t> continues_, depths_;
  int64_t level_ = 0, levels_held_ = 0;
  bool are_all_full_ = false, has_open_list_ = false;
};

}  // namespace feedmill
