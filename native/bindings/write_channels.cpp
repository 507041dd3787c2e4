#include <nanobind/ndarray.h>

#include "bindings/bindings.h"
#include "images/channels.h"

namespace feedmill {
namespace {

// By row, column and channel, with the spare one.
using Pixels = nb::ndarray<const uint8_t, nb::shape<-1, -1, 4>, nb::device::cpu>;

void write(Pixels pixels, bool as_planes, nb::handle levels, nb::handle out) {
  const Buffer table(levels), values(out, true);
  const size_t size = table.size() / (3 * 256);
  const bool is_size = size == 1 || size == 2 || size == 4 || size == 8;
  const auto steps = [&](int axis) { return pixels.shape(axis) > 1 ? pixels.stride(axis) : 0; };
  if (!is_size || pixels.stride(2) != 1 || steps(0) % 4 || steps(1) % 4 ||
      values.size() != pixels.shape(0) * pixels.shape(1) * 3 * size) {
    throw std::invalid_argument("the pixels, the levels and the tensor do not agree");
  }
  const PixelView view{pixels.data(), int64_t(pixels.shape(0)), int64_t(pixels.shape(1)),
                       steps(0) / 4, steps(1) / 4};
  const WithoutGil unlocked;
  write_channels(view, as_planes, table.data(), size, values.data());
}

const Binding binding([](nb::module_& module) { module.def("write_channels", write); });

}  // namespace
}  // namespace feedmill
