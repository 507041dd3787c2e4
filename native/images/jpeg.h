// What a JPEG's headers say, and at what scale it is decoded.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.h"

namespace feedmill {

struct JpegSegment {
  int marker;
  size_t start, stop;
};

// The whole ones, up to the first scan's. Stray bytes are passed over.
std::vector<JpegSegment> jpeg_segments(Span data);

struct JpegHeaders {
  int64_t width, height;
  bool is_cmyk, has_exif;
  size_t end;
};

// Nothing unless it is a JPEG, and they are all there.
std::optional<JpegHeaders> jpeg_headers(Span data);

// 1, 2, 4 or 8, for a crop that has `spare` times the pixels that are wanted each way.
int jpeg_shrinking(double spare, int64_t width, int64_t height);

}  // namespace feedmill
