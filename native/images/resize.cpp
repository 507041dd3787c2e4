#include "images/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "images/tiles.h"

namespace feedmill {
namespace {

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

  std::vector<int64_t> firsts, starts;
  std::vector<int16_t> weights;
};

// Only a blend down the columns suits vectors. So a strip of rows is blended, turned on its side,
// blended again, and turned back.
template <typename Kernels>
void resize_by_strips(const PixelView& pixels, const Taps& down, const Taps& across, int64_t pitch,
                      uint32_t* out) {
  const auto blend = [](const void* from, int64_t step, const Taps& taps, int64_t i, uint32_t* to) {
    const auto* bytes = static_cast<const uint8_t*>(from);
    const int16_t* weights = &taps.weights[taps.starts[i]];
    if (taps.count(i) > kMostShortTaps) return blend_many(bytes, step, weights, taps.count(i), to);
    Kernels::blend(bytes, step, weights, taps.count(i), to);
  };
  const int64_t height = down.firsts.size(), width = across.firsts.size();
  const int64_t right = across.firsts.back() + across.count(width - 1);
  const int64_t left = std::min(across.firsts[0], pixels.width - kRun);
  const int64_t length = in_tiles(right - left);
  std::vector<uint32_t> rows(kRun * length), strip(length * kRun);
  uint32_t tile[kRun * kRun] = {};
  for (int64_t top = 0; top < height; top += kRun) {
    // A row at a time, which is how the CPU fetches ahead.
    for (int64_t y = top; y < std::min(height, top + kRun); ++y) {
      const uint8_t* from = pixels.first + 4 * down.firsts[y] * pixels.row_step;
      for (int64_t next = left; next < right; next += kRun) {
        // The last run steps back, so as to read nothing past the row's end.
        const int64_t x = std::min(next, pixels.width - kRun);
        blend(from + 4 * x, 4 * pixels.row_step, down, y, &rows[(y - top) * length + x - left]);
      }
    }
    for (int64_t x = 0; x < length; x += kRun) {
      Kernels::turn(&rows[x], length, &strip[x * kRun], kRun);
    }
    for (int64_t first = 0; first < width; first += kRun) {
      for (int64_t x = first; x < std::min(width, first + kRun); ++x) {
        const uint32_t* from = &strip[(across.firsts[x] - left) * kRun];
        blend(from, 4 * kRun, across, x, tile + (x - first) * kRun);
      }
      Kernels::turn(tile, kRun, out + top * pitch + first, pitch);
    }
  }
}

#ifdef FEEDMILL_X86
FEEDMILL_AVX2 void resize_avx2(const PixelView& pixels, const Taps& down, const Taps& across,
                               int64_t pitch, uint32_t* out) {
  resize_by_strips<Avx2Tiles>(pixels, down, across, pitch, out);
}
#endif

}  // namespace

PixelView resize(const PixelView& given, PixelSpan rows, PixelSpan columns, bool is_cut_first,
                 std::vector<uint32_t>& memory) {
  Taps down(rows, given.height, is_cut_first), across(columns, given.width, is_cut_first);
  PixelView pixels = given;
  std::vector<uint8_t> widened;
  if (given.width < kRun) {
    // Just the rows that count, since so narrow an image may be very tall.
    const int64_t top = down.firsts[0], bottom = down.firsts.back() + down.count(rows.size - 1);
    widened.resize(4 * kRun * (bottom - top));
    for (int64_t y = top; y < bottom; ++y) {
      std::memcpy(&widened[4 * kRun * (y - top)], given.first + 4 * y * given.row_step,
                  4 * given.width);
    }
    pixels = {widened.data(), bottom - top, kRun, kRun, 1};
    for (int64_t& first : down.firsts) first -= top;
  }
  const int64_t pitch = in_tiles(columns.size);
  memory.resize(pitch * in_tiles(rows.size));
  auto* kernel = resize_by_strips<PortableTiles>;
#ifdef FEEDMILL_X86
  if (cpu_has(Instructions::avx2)) kernel = resize_avx2;
#endif
  kernel(pixels, down, across, pitch, memory.data());
  return {reinterpret_cast<const uint8_t*>(memory.data()), rows.size, columns.size, pitch, 1};
}

}  // namespace feedmill
