#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "bindings/plaintext.h"
#include "tar/sample_walk.h"

namespace feedmill {
namespace {

// `content` is a file's descriptor, or the bytes from `offset` on.
template <typename Work>
void with_bytes(nb::handle content, int64_t offset, Work work) {
  try {
    if (nb::isinstance<nb::int_>(content)) {
      TarBytes bytes(nb::cast<int>(content));
      const WithoutGil released;
      return work(bytes);
    }
    const Buffer buffer(content);
    TarBytes bytes(text_of(buffer), offset);
    const WithoutGil released;
    work(bytes);
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
    throw nb::python_error();
  }
}

nb::object advance(SampleWalk& walk, nb::handle content, int64_t offset, int64_t stop) {
  try {
    with_bytes(content, offset, [&](TarBytes& bytes) { walk.advance(bytes, stop); });
  } catch (const TarFault& fault) {
    return nb::make_tuple(fault.kind, fault.at, bytes_of(fault.member));
  }
  return nb::none();
}

nb::object column(const SampleWalk& walk, const std::vector<size_t>& fields, nb::handle content,
                  int64_t offset) {
  std::vector<const SampleWalk::Place*> places(walk.rows);
  int64_t total = 0, nulls = walk.rows;
  for (const size_t field : fields) {
    for (const SampleWalk::Place& place : walk.fields.at(field).places) {
      if (std::exchange(places[place.row], &place)) return nb::int_(place.row);
      total += place.size;
      --nulls;
    }
  }
  const nb::object validity = allocate((walk.rows + 7) / 8), data = allocate(total);
  const nb::object offsets = allocate(8 * (walk.rows + 1));
  const Buffer bits(validity, true), ends(offsets, true), values(data, true);
  int64_t missing = -1;
  with_bytes(content, offset, [&](TarBytes& bytes) {
    std::fill_n(bits.data(), bits.size(), 0);
    int64_t end = ends.data<int64_t>()[0] = 0;
    for (int64_t row = 0; row < walk.rows; ++row) {
      if (const SampleWalk::Place* place = places[row]) {
        if (!bytes.copy(place->offset, place->size, values.data<char>() + end)) missing = row;
        bits.data()[row / 8] |= 1 << row % 8;
        end += place->size;
      }
      ends.data<int64_t>()[row + 1] = end;
    }
  });
  if (missing >= 0) return nb::int_(missing);
  return nb::make_tuple(nulls ? validity : nb::none(), offsets, data);
}

nb::tuple keys(const SampleWalk& walk) {
  const nb::bytes offsets(walk.key_offsets.data(), 8 * walk.key_offsets.size());
  return nb::make_tuple(offsets, bytes_of(walk.keys));
}

nb::list fields(const SampleWalk& walk) {
  nb::list found;
  for (const auto& each : walk.fields) {
    found.append(nb::make_tuple(bytes_of(each.extension), each.bytes, each.largest));
  }
  return found;
}

nb::list blocks(const SampleWalk& walk) {
  nb::list found;
  for (const auto& each : walk.blocks) {
    found.append(nb::make_tuple(each.rows, each.start, each.stop, each.content_bytes));
  }
  return found;
}

nb::list skipped(const SampleWalk& walk) {
  nb::list found;
  for (const auto& each : walk.skipped) {
    found.append(nb::make_tuple(each.count, bytes_of(each.first)));
  }
  return found;
}

const Binding binding([](nb::module_& module) {
  module.attr("MOST_TAR_FIELDS") = kMostTarFields;
  module.def("is_tar_header", [](nb::handle head) { return is_tar_header(text_of(Buffer(head))); });
  nb::class_<SampleWalk>(module, "SampleWalk")
      .def(nb::init<int64_t, int64_t>())
      .def("advance", advance)
      .def("end_sample", &SampleWalk::end_sample)
      .def("column", column)
      .def("keys", keys)
      .def("fields", fields)
      .def("blocks", blocks)
      .def("skipped", skipped)
      .def_prop_ro("last_name", [](const SampleWalk& walk) { return bytes_of(walk.last_name); })
      .def_ro("last_start", &SampleWalk::last_start)
      .def_ro("next", &SampleWalk::next)
      .def_ro("rows", &SampleWalk::rows)
      .def_ro("zeros", &SampleWalk::zeros)
      .def_ro("first_gap", &SampleWalk::first_gap);
});

}  // namespace
}  // namespace feedmill
