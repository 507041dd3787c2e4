// Where a Parquet footer says that its column chunks are, and how they are stored.
#pragma once

#include <vector>

#include "base/bytes.h"

namespace feedmill {

struct ChunkPlace {
  int64_t start = 0, size = 0, levels = 0;
  int64_t codec = -1;       // as parquet.thrift numbers it, or -1 where the chunk is encrypted
  int64_t encodings = 0;    // a bit for each, by its number
  int64_t width = 8;        // the bytes that its statistics say a signed integer needs: 2, 4 or 8
  int64_t full_size = 0;    // of its pages, decompressed
  int64_t text_bytes = -1;  // of its strings, decoded, which older writers do not state
  int64_t statistics = 0;   // where they start in the footer, if it has any
  int64_t has_order = 0;    // whether the footer says that their bounds go by the type's own order
  int64_t type = -1;        // physical, by its number
  // The highest levels that its histograms count, if it has them.
  int64_t most_repetition = -1, most_definition = -1;
};

// Every column chunk, in order of row group. Throws ThriftReader::Malformed.
std::vector<ChunkPlace> chunk_places(Span footer, size_t columns);

}  // namespace feedmill
