#include "images/resize_into.h"

namespace feedmill {
namespace {

constexpr size_t kMostPixelsKept = 4 << 20;

PixelView turned(PixelView view, const Turn& turn) {
  const auto reverse = [&](int64_t length, int64_t& step) {
    view.first += 4 * (length - 1) * step;
    step = -step;
  };
  const auto [up_down, left_right, is_swapped] = turn;
  if (up_down) reverse(view.height, view.row_step);
  if (left_right) reverse(view.width, view.column_step);
  if (!is_swapped) return view;
  return {view.first, view.width, view.height, view.column_step, view.row_step};
}

}  // namespace

void resize_into(RgbImage image, PixelSpan rows, PixelSpan columns, bool is_cut_first, Turn turn,
                 Channels channels, void* out) {
  thread_local std::vector<uint32_t> memory;
  const PixelView resized = turned(resize(image, rows, columns, is_cut_first, memory), turn);
  write_channels(resized, channels.as_planes, channels.levels, channels.value_size, out);
  if (memory.size() > kMostPixelsKept) memory = std::vector<uint32_t>();
}

}  // namespace feedmill
