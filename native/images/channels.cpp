#include "images/channels.h"

#include <cstring>
#include <vector>

#include "base/cpu.h"

namespace feedmill {
namespace {

template <typename T>
T value_of(uint32_t pixel, int channel, const T* levels) {
  const uint8_t level = pixel >> 8 * channel;
  if constexpr (sizeof(T) == 1) return level;
  return levels[256 * channel + level];
}

template <typename T>
void write_as(const PixelView& pixels, bool as_planes, const T* __restrict levels,
              T* __restrict out) {
  const int64_t width = pixels.width, plane = pixels.height * width;
  std::vector<uint32_t> row(width);
  for (int64_t y = 0; y < pixels.height; ++y) {
    const uint8_t* from = pixels.first + 4 * y * pixels.row_step;
    // A step that the compiler knows lets it use vectors.
    const auto fetch = [&](int64_t step) {
      for (int64_t x = 0; x < width; ++x) std::memcpy(&row[x], from + 4 * x * step, 4);
    };
    const int64_t step = pixels.column_step;
    step == 1 ? fetch(1) : step == -1 ? fetch(-1) : fetch(step);

    const uint32_t* __restrict fetched = row.data();
    if (as_planes) {
      for (int c = 0; c < 3; ++c) {
        T* __restrict to = out + c * plane + y * width;
        for (int64_t x = 0; x < width; ++x) to[x] = value_of(fetched[x], c, levels);
      }
    } else {
      T* __restrict to = out + 3 * y * width;
      for (int64_t x = 0; x < width; ++x) {
        for (int c = 0; c < 3; ++c) to[3 * x + c] = value_of(fetched[x], c, levels);
      }
    }
  }
}

void write(const PixelView& pixels, bool as_planes, const void* levels, int size, void* out) {
  const auto as = [&](auto value) {
    using T = decltype(value);
    write_as(pixels, as_planes, static_cast<const T*>(levels), static_cast<T*>(out));
  };
  size == 1 ? as(uint8_t{}) : size == 2 ? as(uint16_t{}) : size == 4 ? as(0u) : as(uint64_t{});
}

#ifdef FEEDMILL_X86
FEEDMILL_AVX2 void write_avx2(const PixelView& pixels, bool as_planes, const void* levels, int size,
                              void* out) {
  write(pixels, as_planes, levels, size, out);
}
#endif

}  // namespace

void write_channels(const PixelView& pixels, bool as_planes, const void* levels, int value_size,
                    void* out) {
#ifdef FEEDMILL_X86
  if (cpu_has(Instructions::avx2)) return write_avx2(pixels, as_planes, levels, value_size, out);
#endif
  write(pixels, as_planes, levels, value_size, out);
}

}  // namespace feedmill
