#include <nanobind/stl/vector.h>

#include <optional>

#include "bindings/bindings.h"
#include "tfrecord/example_encoder.h"

namespace feedmill {
namespace {

nb::tuple encode_examples(nb::handle batch, std::vector<bool> as_steps, bool sequence,
                          bool framed) {
  const ArrowInput input(batch);
  const nb::object offsets = allocate((input.view().length() + 1) * sizeof(int64_t));
  const Buffer offsets_out(offsets, true);
  std::optional<ExampleEncoder> encoder;
  try {
    const WithoutGil unlocked;
    encoder.emplace(input.view(), ExampleEncoder::Options{std::move(as_steps), sequence, framed},
                    offsets_out.data<int64_t>());
  } catch (const ExampleEncoder::EncodeFault& fault) {
    const char* kind = fault.reason == fault.inner_null ? "inner_null" : "too_large";
    const nb::object error = nb::module_::import_("feedmill._native").attr("EncodeFault");
    PyErr_SetObject(error.ptr(), nb::make_tuple(kind, fault.column, fault.row).ptr());
    throw nb::python_error();
  }
  const nb::object records = allocate(encoder->capacity());
  const Buffer records_out(records, true);
  {
    const WithoutGil unlocked;
    encoder->write(records_out.data());
  }
  return nb::make_tuple(records, offsets, encoder->losses());
}

const Binding binding([](nb::module_& module) {
  module.attr("EncodeFault") =
      nb::steal(PyErr_NewException("feedmill._native.EncodeFault", nullptr, nullptr));
  module.def("encode_examples", encode_examples, nb::arg("batch"), nb::arg("as_steps"),
             nb::arg("sequence"), nb::arg("framed"));
});

}  // namespace
}  // namespace feedmill
