// Snappy's raw format, which most Parquet files use. Their pages are often so small that handing
// each to Arrow's decompressor, by way of the GIL, would cost more than decompressing it.
#pragma once

#include "base/bytes.h"

namespace feedmill {

// Returns whether `in` is well formed and decompresses to exactly `size` bytes.
bool snappy_decompress(Span in, uint8_t* out, size_t size);

}  // namespace feedmill
