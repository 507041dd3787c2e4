#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/bindings.h"
#include "images/crops.h"
#include "images/jpeg.h"
#include "images/resize_into.h"

namespace feedmill {
namespace {

using SpanTuple = std::tuple<double, double, int64_t>;
using CroppingTuple =
    std::tuple<std::pair<int64_t, int64_t>, int64_t, std::pair<double, double>, bool>;

constexpr int64_t kLongestSide = 1 << 16, kLongestStoredSide = 1 << 20;
// Images are resized several to a release of the GIL, but while they are still in the CPU's cache.
constexpr size_t kBytesResizedAtOnce = 1 << 20;

void require(bool holds) {
  if (!holds) throw std::invalid_argument("the pixels, the spans and the tensor do not agree");
}

PixelSpan checked(const SpanTuple& given, int64_t length) {
  const auto [start, stop, size] = given;
  require(0 <= start && start < stop && stop <= length && 0 < size && size <= kLongestSide);
  return {start, stop, size};
}

Channels checked(bool as_planes, const Buffer& levels) {
  const size_t size = levels.size() / (3 * 256);
  require(size == 1 || size == 2 || size == 4 || size == 8);
  return {as_planes, levels.data(), size};
}

Cropping checked(const CroppingTuple& given) {
  const auto [size, shorter_side, scale, flips] = given;
  require(0 < std::min(size.first, size.second) && 0 <= shorter_side);
  require(std::max({size.first, size.second, shorter_side}) <= kLongestSide);
  require(0 <= scale.first && scale.first <= scale.second && scale.second <= 1);
  return {size.first, size.second, shorter_side, scale.first, scale.second, flips};
}

SpanTuple shrunk(PixelSpan span, int factor) {
  return {span.start / factor, span.stop / factor, span.size};
}

std::tuple<SpanTuple, SpanTuple> crop_of(const CroppingTuple& cropping, uint64_t first_draw,
                                         int64_t width, int64_t height) {
  require(0 < std::min(width, height) && std::max(width, height) <= kLongestStoredSide);
  const Crop crop = checked(cropping).of(first_draw, width, height);
  return {shrunk(crop.rows, 1), shrunk(crop.columns, 1)};
}

bool is_flipped(const CroppingTuple& cropping, uint64_t first_draw) {
  return checked(cropping).is_flipped(first_draw);
}

void resize_pixels(nb::handle pixels, int64_t width, SpanTuple rows, SpanTuple columns,
                   bool is_cut_first, Turn turn, bool as_planes, nb::handle levels,
                   nb::handle out) {
  const Buffer stored(pixels), table(levels), values(out, true);
  require(width > 0);
  const RgbImage image{stored.data(), int64_t(stored.size() / 3 / width), width};
  const PixelSpan down = checked(rows, image.height), across = checked(columns, width);
  const Channels channels = checked(as_planes, table);
  require(values.size() == down.size * across.size * 3 * channels.value_size);
  const WithoutGil unlocked;
  resize_into(image, down, across, is_cut_first, turn, channels, values.data());
}

// simplejpeg's decode_jpeg, whose library cannot be reached in any other way.
class JpegDecoder {
 public:
  explicit JpegDecoder(nb::handle function) : function_(function) {}

  // False if it found fault, or gave other pixels than were asked for.
  bool decode(Span data, RgbImage into) const {
    const size_t size = 3 * into.height * into.width;
    const nb::object bytes = view(data, PyBUF_READ), memory = view({into.first, size}, PyBUF_WRITE);
    const nb::int_ height(into.height), width(into.width);
    PyObject* arguments[] = {bytes.ptr(), height.ptr(), width.ptr(), memory.ptr()};
    nb::object pixels;
    try {
      pixels = nb::steal(PyObject_Vectorcall(function_.ptr(), arguments, 1, names_.ptr()));
    } catch (...) {
      sleep_forever();
    }
    if (!pixels) {
      if (!PyErr_ExceptionMatches(PyExc_ValueError)) throw nb::python_error();
      PyErr_Clear();
      return false;
    }
    const Buffer found(pixels);
    return found.data() == into.first && found.size() == size;
  }

 private:
  static nb::object view(Span bytes, int access) {
    char* data = const_cast<char*>(reinterpret_cast<const char*>(bytes.data));
    nb::object made = nb::steal(PyMemoryView_FromMemory(data, bytes.size, access));
    if (!made) throw nb::python_error();
    return made;
  }
  static nb::object name(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

  nb::handle function_;
  nb::tuple names_ = nb::make_tuple(name("min_height"), name("min_width"), name("buffer"));
};

std::vector<int64_t> crop_jpegs(nb::handle decode, nb::handle content, nb::handle offsets,
                                nb::handle first_draws, int64_t start, int64_t stop,
                                const CroppingTuple& given, bool as_planes, nb::handle levels,
                                int64_t most_pixels, nb::handle memory, nb::handle out) {
  const Buffer bytes(content), bounds(offsets), draws(first_draws), table(levels);
  const Buffer scratch(memory, true), values(out, true);
  const Cropping cropping = checked(given);
  const Channels channels = checked(as_planes, table);
  const size_t count = draws.size() / sizeof(uint64_t);
  const size_t out_size = cropping.height * cropping.width * 3 * channels.value_size;
  require(0 <= start && size_t(stop) <= count && count < bounds.size() / sizeof(int64_t));
  require(count <= values.size() / out_size);

  struct Decoded {
    int64_t index;
    RgbImage image;
    Crop crop;
  };
  std::vector<Decoded> decoded;
  size_t used = 0;
  const auto resize_all = [&] {
    if (decoded.empty()) return;
    const WithoutGil unlocked;
    for (const auto& [index, image, crop] : decoded) {
      const Turn turn{false, cropping.is_flipped(draws.data<uint64_t>()[index]), false};
      resize_into(image, crop.rows, crop.columns, cropping.is_random(), turn, channels,
                  values.data() + index * out_size);
    }
    decoded.clear();
    used = 0;
  };

  const JpegDecoder decoder(decode);
  std::vector<int64_t> others;
  for (int64_t index = start; index < stop; ++index) {
    const int64_t* ends = bounds.data<int64_t>() + index;
    require(0 <= ends[0] && ends[0] <= ends[1] && size_t(ends[1]) <= bytes.size());
    const Span data{bytes.data() + ends[0], size_t(ends[1] - ends[0])};
    const std::optional<JpegHeaders> said = jpeg_headers(data);
    if (!said || said->is_cmyk || said->has_exif || said->width * said->height > most_pixels) {
      others.push_back(index);
      continue;
    }
    const auto [rows, columns] =
        cropping.of(draws.data<uint64_t>()[index], said->width, said->height);
    const double spare = std::min((rows.stop - rows.start) / rows.size,
                                  (columns.stop - columns.start) / columns.size);
    const int factor = cropping.is_random() ? jpeg_shrinking(spare, said->width, said->height) : 1;
    const int64_t height = (said->height - 1) / factor + 1, width = (said->width - 1) / factor + 1;
    const size_t size = 3 * height * width;
    if (used + size > scratch.size()) resize_all();
    const RgbImage image{scratch.data() + used, height, width};
    if (size > scratch.size() || !decoder.decode(data, image)) {
      others.push_back(index);
      continue;
    }
    const Crop crop{checked(shrunk(rows, factor), height), checked(shrunk(columns, factor), width)};
    decoded.push_back({index, image, crop});
    if ((used += size) >= kBytesResizedAtOnce) resize_all();
  }
  resize_all();
  return others;
}

const Binding binding([](nb::module_& module) {
  module.attr("IMAGE_DRAWS") = kImageDraws;
  module.def("crop_of", crop_of);
  module.def("is_flipped", is_flipped);
  module.def("resize_pixels", resize_pixels);
  module.def("crop_jpegs", crop_jpegs);
});

}  // namespace
}  // namespace feedmill
