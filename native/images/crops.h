// Which part of an image is taken. Pure functions of its size and its draws.
#pragma once

#include <cstdint>

#include "images/resize.h"

namespace feedmill {

// An image has this many random numbers, which follow on from its `first_draw`.
constexpr int kImageDraws = 23;

struct Crop {
  PixelSpan rows, columns;
};

struct Cropping {
  int64_t height, width;         // of the result
  int64_t shorter_side;          // for the centre, or 0 for a random part
  double least_area, most_area;  // a random part's share
  bool flips;

  bool is_random() const { return !shorter_side; }
  Crop of(uint64_t first_draw, int64_t image_width, int64_t image_height) const;
  bool is_flipped(uint64_t first_draw) const;
};

}  // namespace feedmill
