// Decodes Parquet columns of numbers straight into records, a tile at a time. A tile's columns stay
// in the CPU's cache, and no Python runs for any of them.
#pragma once

#include <deque>
#include <string>

#include "parquet/column.h"
#include "rows/memory.h"
#include "rows/records.h"

namespace feedmill {

class ParquetRecords {
 public:
  struct Block {
    Memory records;
    std::vector<int> widths;
    int64_t rows;
  };

  // `kinds` has the Arrow format letter of what each column decodes to. The columns in `declared`
  // have a type that holds less than that, and a value outside it is a fault.
  ParquetRecords(std::deque<ParquetColumn>& columns, const std::string& kinds,
                 std::vector<WantedGroup> wanted, std::vector<WantedGroup> declared);
  ParquetRecords(const ParquetRecords&) = delete;

  // Leaves out `skip` rows, and packs `rows` more. It stops short at damage, or at a value that a
  // record cannot hold, and the columns are then of no further use.
  std::vector<Block> pack(int64_t skip, int64_t rows);

 private:
  struct Decoded {
    char format[2];
    const void* buffers[2];
    ArrowSchema schema;
    ArrowArray array;
  };

  ArrowView next_tile(int64_t rows);

  std::deque<ParquetColumn>& columns_;
  const std::vector<WantedGroup> wanted_, declared_;
  int64_t tile_rows_;
  std::unique_ptr<uint8_t[]> memory_;
  std::vector<Decoded> decoded_;
  std::vector<ArrowSchema*> schemas_;
  std::vector<ArrowArray*> arrays_;
  ArrowSchema schema_{};
  ArrowArray array_{};
};

}  // namespace feedmill
