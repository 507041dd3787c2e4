// An antialiased bilinear filter, as Pillow's. It works in integers, so every CPU gives the same.
#pragma once

#include <cstdint>
#include <vector>

#include "images/channels.h"

namespace feedmill {

// Along one axis, what lies from `start` to `stop` becomes `size` pixels.
struct PixelSpan {
  double start, stop;
  int64_t size;
};

// Rows of red, green and blue, with nothing between them.
struct RgbImage {
  const uint8_t* first;
  int64_t height, width;
};

// The spans must lie within the image. If `is_cut_first`, no pixel beyond them counts. The result
// is a view of `memory`.
PixelView resize(RgbImage image, PixelSpan rows, PixelSpan columns, bool is_cut_first,
                 std::vector<uint32_t>& memory);

}  // namespace feedmill
