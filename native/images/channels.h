#pragma once

#include <cstdint>

namespace feedmill {

// Pixels of four bytes: red, green, blue and one to spare. Steps count pixels, and may be negative.
struct PixelView {
  const uint8_t* first;
  int64_t height, width;
  int64_t row_step, column_step;
};

// Writes red, green and blue as three planes, or else side by side. `levels` holds 256 values of
// `value_size` bytes for each channel: what each level becomes. Bytes are written as they are.
void write_channels(const PixelView& pixels, bool as_planes, const void* levels, int value_size,
                    void* out);

}  // namespace feedmill
