#include "images/crops.h"

#include <algorithm>
#include <cmath>

#include "hashing/splitmix.h"

namespace feedmill {
namespace {

constexpr double kNarrowest = 3. / 4, kWidest = 4. / 3;

// From 0 up to 1. The first two place a crop, the last flips it, and the others are ten tries.
double draw(uint64_t first, int number) { return (splitmix(0, first + number) >> 11) * 0x1p-53; }

PixelSpan middle(int64_t size, int64_t resized, int64_t length) {
  const int64_t start = std::llrint((resized - size) / 2.);
  return {double(start * length) / resized, double((start + size) * length) / resized, size};
}

// torchvision's Resize and CenterCrop. An image that would not cover the result is made larger.
Crop centre(const Cropping& to, int64_t width, int64_t height) {
  const int64_t shorter = std::min(width, height);
  int64_t tall = to.shorter_side * height / shorter, wide = to.shorter_side * width / shorter;
  if (tall < to.height || wide < to.width) {
    tall = std::max(to.height, to.width * height / width);
    wide = std::max(to.width, to.height * width / height);
  }
  return {middle(to.height, tall, height), middle(to.width, wide, width)};
}

// torchvision's RandomResizedCrop.
Crop random_part(const Cropping& to, uint64_t first, int64_t width, int64_t height) {
  const auto box = [&](int64_t top, int64_t left, int64_t tall, int64_t wide) {
    return Crop{{double(top), double(top + tall), to.height},
                {double(left), double(left + wide), to.width}};
  };
  for (int at = 2; at < kImageDraws - 1; at += 2) {
    const double share = to.least_area + (to.most_area - to.least_area) * draw(first, at);
    const double area = width * height * share;
    const double ratio =
        kNarrowest * std::exp(std::log(kWidest / kNarrowest) * draw(first, at + 1));
    const int64_t wide = std::llrint(std::sqrt(area * ratio));
    const int64_t tall = std::llrint(std::sqrt(area / ratio));
    if (0 < wide && wide <= width && 0 < tall && tall <= height) {
      return box(draw(first, 0) * (height - tall + 1), draw(first, 1) * (width - wide + 1), tall,
                 wide);
    }
  }
  const int64_t wide = std::min<int64_t>(width, std::llrint(height * kWidest));
  const int64_t tall = std::min<int64_t>(height, std::llrint(width / kNarrowest));
  return box((height - tall) / 2, (width - wide) / 2, tall, wide);
}

}  // namespace

Crop Cropping::of(uint64_t first_draw, int64_t image_width, int64_t image_height) const {
  return is_random() ? random_part(*this, first_draw, image_width, image_height)
                     : centre(*this, image_width, image_height);
}

bool Cropping::is_flipped(uint64_t first_draw) const {
  return flips && draw(first_draw, kImageDraws - 1) < 0.5;
}

}  // namespace feedmill
