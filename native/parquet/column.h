// Decodes a Parquet column of numbers or strings, or of lists of them, a batch at a time.
#pragma once

#include <vector>

#include "parquet/values.h"

namespace feedmill {

struct ColumnShape {
  int stored_size, size;  // as Values takes them
  bool has_null_values, is_list, has_null_lists;
  int64_t rows, levels;
};

class Validity {
 public:
  void clear() { size = nulls = 0; }
  // As in Values::add, but `is_set` has room for eight more.
  void add(int64_t slots, int64_t present, uint8_t* is_set);
  const uint8_t* bits() const { return bits_.data(); }

  int64_t size = 0, nulls = 0;

 private:
  std::vector<uint8_t> bits_;  // written only once there is a null
};

class ParquetColumn {
 public:
  ParquetColumn(ColumnChunk chunk, ColumnShape shape);

  // Fills the buffers below, which the caller has emptied, with the next rows. Throws Unusual.
  void read(int64_t rows);

  const ColumnShape shape;
  Values values;
  Growing list_offsets;
  Validity value_validity, list_validity;

 private:
  int64_t levels_in_page();
  void read_flat(int64_t rows);
  void read_lists(int64_t rows);
  bool refill_levels();
  int64_t add_full_lists(int64_t rows);
  int64_t add_any_lists(int64_t rows);
  void add_values(int64_t slots, int64_t present, uint8_t* is_set);

  PageReader pages_;
  const uint8_t full_level_;  // the definition level of a value that is there
  int64_t rows_left_, levels_unopened_, left_in_page_ = 0;
  Runs repetitions_, definitions_;

  // A list ends where the next begins, so its levels are decoded ahead.
  std::vector<uint8_t> continues_, depths_;
  int64_t level_ = 0, levels_held_ = 0;
  bool are_all_full_ = false, has_open_list_ = false;
};

}  // namespace feedmill
