#include "bindings/bindings.h"
#include "images/jpeg.h"

namespace feedmill {
namespace {

nb::object headers(nb::handle data) {
  const Buffer bytes(data);
  const std::optional<JpegHeaders> said = jpeg_headers({bytes.data(), bytes.size()});
  if (!said) return nb::none();
  return nb::make_tuple(said->width, said->height, said->is_cmyk, said->has_exif, said->end);
}

nb::list segments(nb::handle data) {
  const Buffer bytes(data);
  nb::list found;
  for (const auto [marker, start, stop] : jpeg_segments({bytes.data(), bytes.size()})) {
    found.append(nb::make_tuple(marker, start, stop));
  }
  return found;
}

const Binding binding([](nb::module_& module) {
  module.def("jpeg_headers", headers);
  module.def("jpeg_segments", segments);
  module.def("jpeg_shrinking", jpeg_shrinking);
});

}  // namespace
}  // namespace feedmill
