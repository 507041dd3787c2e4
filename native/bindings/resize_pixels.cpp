#include <nanobind/stl/tuple.h>

#include "bindings/bindings.h"
#include "images/resize.h"

namespace feedmill {
namespace {

using SpanTuple = std::tuple<double, double, int64_t>;
// Whether rows and columns are reversed, and then swapped.
using Turn = std::tuple<bool, bool, bool>;

constexpr int64_t kLongestSide = 1 << 16;
constexpr size_t kMostPixelsKept = 4 << 20;

void require(bool holds) {
  if (!holds) throw std::invalid_argument("the pixels, the spans and the tensor do not agree");
}

PixelSpan checked(const SpanTuple& given, int64_t length) {
  const auto [start, stop, size] = given;
  require(0 <= start && start < stop && stop <= length && 0 < size && size <= kLongestSide);
  return {start, stop, size};
}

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

void resize_pixels(nb::handle pixels, int64_t width, SpanTuple rows, SpanTuple columns,
                   bool is_cut_first, Turn turn, bool as_planes, nb::handle levels,
                   nb::handle out) {
  const Buffer stored(pixels), table(levels), values(out, true);
  require(width > 0);
  const RgbImage image{stored.data(), int64_t(stored.size() / 3 / width), width};
  const PixelSpan down = checked(rows, image.height), across = checked(columns, width);
  const size_t size = table.size() / (3 * 256);
  require(size == 1 || size == 2 || size == 4 || size == 8);
  require(values.size() == down.size * across.size * 3 * size);

  const WithoutGil unlocked;
  thread_local std::vector<uint32_t> memory;
  const PixelView resized = resize(image, down, across, is_cut_first, memory);
  write_channels(turned(resized, turn), as_planes, table.data(), size, values.data());
  if (memory.size() > kMostPixelsKept) memory = std::vector<uint32_t>();
}

const Binding binding([](nb::module_& module) { module.def("resize_pixels", resize_pixels); });

}  // namespace
}  // namespace feedmill
