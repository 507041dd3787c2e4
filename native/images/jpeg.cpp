#include "images/jpeg.h"

#include <algorithm>

namespace feedmill {
namespace {

constexpr int kStart = 0xD8, kScan = 0xDA, kApp1 = 0xE1;
// Photographs stay within a level of a full decoding if so many times the pixels are left.
constexpr double kLeastLeft = 3;

// Padding, and markers that have no length.
bool is_bare(int marker) {
  return marker <= 1 || marker == 0xFF || (0xD0 <= marker && marker <= kStart);
}

bool is_frame(int marker) {
  return marker >> 4 == 0xC && marker != 0xC4 && marker != 0xC8 && marker != 0xCC;
}

int pair_at(const uint8_t* bytes) { return bytes[0] << 8 | bytes[1]; }

template <typename Visit>
void for_each_segment(Span data, Visit visit) {
  if (data.size < 2 || pair_at(data.data) != (0xFF00 | kStart)) return;
  for (size_t at = 2; at + 4 <= data.size;) {
    const int marker = data.data[at + 1];
    if (data.data[at] != 0xFF || is_bare(marker)) {
      ++at;
      continue;
    }
    const size_t start = at;
    at += 2 + std::max(2, pair_at(data.data + at + 2));
    if (at <= data.size) visit(JpegSegment{marker, start, at});
    if (marker == kScan) return;
  }
}

}  // namespace

std::vector<JpegSegment> jpeg_segments(Span data) {
  std::vector<JpegSegment> found;
  for_each_segment(data, [&](JpegSegment each) { found.push_back(each); });
  return found;
}

std::optional<JpegHeaders> jpeg_headers(Span data) {
  const uint8_t* frame = nullptr;
  bool has_exif = false;
  size_t end = 0;
  for_each_segment(data, [&](JpegSegment each) {
    if (!frame && is_frame(each.marker) && each.stop - each.start >= 10) {
      frame = data.data + each.start;
    }
    has_exif |= each.marker == kApp1;
    if (each.marker == kScan) end = each.stop;
  });
  if (!end || !frame || !pair_at(frame + 5) || !pair_at(frame + 7)) return std::nullopt;
  return JpegHeaders{pair_at(frame + 7), pair_at(frame + 5), frame[9] == 4, has_exif, end};
}

int jpeg_shrinking(double spare, int64_t width, int64_t height) {
  // The last block's padding counts as a part of the image, so a narrow one is not shrunk far.
  const double most = std::min<double>(spare / kLeastLeft, std::min(width, height) / 32);
  return most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
}

}  // namespace feedmill
