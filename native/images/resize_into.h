// From decoded pixels to their place in a tensor.
#pragma once

#include <cstddef>
#include <tuple>

#include "images/resize.h"

namespace feedmill {

// Whether rows and columns are reversed, and then swapped.
using Turn = std::tuple<bool, bool, bool>;

// As `write_channels` takes them.
struct Channels {
  bool as_planes;
  const uint8_t* levels;
  size_t value_size;
};

// `resize`, the turn, and `write_channels`.
void resize_into(RgbImage image, PixelSpan rows, PixelSpan columns, bool is_cut_first, Turn turn,
                 Channels channels, void* out);

}  // namespace feedmill
