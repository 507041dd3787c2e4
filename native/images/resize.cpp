#include "images/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "images/tiles.h"

namespace feedmill {
namespace {

// A row must hold a whole run.
constexpr int64_t kLeastWidth = kRunBytes / 3 + 1;

int64_t in_tiles(int64_t size) { return (size + kRun - 1) / kRun * kRun; }

// For each pixel of a span, the stored ones that it is made of, and their weights.
struct Taps {
  Taps(PixelSpan span, int64_t length, bool is_cut) : starts{0} {
    const double scale = (span.stop - span.start) / span.size, reach = std::max(1.0, scale);
    const int64_t low = is_cut ? int64_t(span.start) : 0;
    const int64_t high = is_cut ? int64_t(std::ceil(span.stop)) : length;
    std::vector<double> sums;
    for (int64_t i = 0; i < span.size; ++i) {
      const double centre = span.start + (i + 0.5) * scale;
      const int64_t first = std::clamp(int64_t(centre - reach + 0.5), low, high - 1);
      const int64_t stop = std::clamp(int64_t(centre + reach + 0.5), first + 1, high);
      sums.clear();
      double sum = 0;
      for (int64_t at = first; at < stop; ++at) {
        sums.push_back(sum += std::max(1e-9, reach - std::abs(at + 0.5 - centre)));
      }
      // Running sums are rounded, so that a flat colour keeps its level.
      int before = 0;
      for (const double each : sums) {
        const int upto = int(each / sum * kOne + 0.5);
        weights.push_back(upto - before);
        before = upto;
      }
      firsts.push_back(first);
      starts.push_back(weights.size());
    }
  }

  int64_t count(int64_t i) const { return starts[i + 1] - starts[i]; }
  int64_t end() const { return firsts.back() + count(firsts.size() - 1); }

  std::vector<int64_t> firsts, starts;
  std::vector<int16_t> weights;
};

// Only a blend down the columns suits vectors. So a strip of rows is blended, turned on its side,
// blended again, and turned back.
template <typename Kernels>
void resize_by_strips(RgbImage image, const Taps& down, const Taps& across, uint32_t* out) {
  const auto blend = [](const void* from, int64_t step, const Taps& taps, int64_t i, void* to) {
    const auto kernel = [&](auto... arguments) {
      taps.count(i) > kMostShortTaps ? blend_many(arguments...) : Kernels::blend(arguments...);
    };
    kernel(static_cast<const uint8_t*>(from), step, &taps.weights[taps.starts[i]], taps.count(i),
           static_cast<uint8_t*>(to));
  };
  const int64_t height = down.firsts.size(), width = across.firsts.size(), pitch = in_tiles(width);
  const int64_t left = std::min(across.firsts[0], image.width - kLeastWidth);
  const int64_t right = across.end(), length = in_tiles(right - left);
  const int64_t stored_bytes = 3 * image.width, row_bytes = 3 * length + kRunBytes;
  std::vector<uint8_t> rows(kRun * row_bytes);
  std::vector<uint32_t> strip(length * kRun);
  uint8_t tile[kRun * kRunBytes] = {};
  for (int64_t top = 0; top < height; top += kRun) {
    // A row at a time, which is how the CPU fetches ahead.
    for (int64_t y = top; y < std::min(height, top + kRun); ++y) {
      const uint8_t* from = image.first + down.firsts[y] * stored_bytes;
      for (int64_t next = 3 * left; next < 3 * right; next += kRunBytes) {
        // The last run steps back, so as to read nothing past the row's end.
        const int64_t at = std::min(next, stored_bytes - kRunBytes);
        blend(from + at, stored_bytes, down, y, &rows[(y - top) * row_bytes + at - 3 * left]);
      }
    }
    for (int64_t x = 0; x < length; x += kRun) {
      Kernels::template turn<3>(&rows[3 * x], row_bytes, &strip[x * kRun], kRun);
    }
    for (int64_t first = 0; first < width; first += kRun) {
      for (int64_t x = first; x < std::min(width, first + kRun); ++x) {
        const uint32_t* from = &strip[(across.firsts[x] - left) * kRun];
        blend(from, kRunBytes, across, x, tile + (x - first) * kRunBytes);
      }
      Kernels::template turn<4>(tile, kRunBytes, out + top * pitch + first, pitch);
    }
  }
}

#ifdef FEEDMILL_X86
FEEDMILL_AVX2 void resize_avx2(RgbImage image, const Taps& down, const Taps& across,
                               uint32_t* out) {
  resize_by_strips<Avx2Tiles>(image, down, across, out);
}
#endif

}  // namespace

PixelView resize(RgbImage image, PixelSpan rows, PixelSpan columns, bool is_cut_first,
                 std::vector<uint32_t>& memory) {
  Taps down(rows, image.height, is_cut_first), across(columns, image.width, is_cut_first);
  std::vector<uint8_t> widened;
  if (image.width < kLeastWidth) {
    // Just the rows that count, since so narrow an image may be very tall.
    const int64_t top = down.firsts[0], count = down.end() - top, bytes = 3 * image.width;
    widened.resize(3 * kLeastWidth * count);
    for (int64_t y = 0; y < count; ++y) {
      std::memcpy(&widened[3 * kLeastWidth * y], image.first + (top + y) * bytes, bytes);
    }
    image = {widened.data(), count, kLeastWidth};
    for (int64_t& first : down.firsts) first -= top;
  }
  const int64_t pitch = in_tiles(columns.size);
  memory.resize(pitch * in_tiles(rows.size));
  auto* kernel = resize_by_strips<PortableTiles>;
#ifdef FEEDMILL_X86
  if (cpu_has(Instructions::avx2)) kernel = resize_avx2;
#endif
  kernel(image, down, across, memory.data());
  return {reinterpret_cast<const uint8_t*>(memory.data()), rows.size, columns.size, pitch, 1};
}

}  // namespace feedmill
