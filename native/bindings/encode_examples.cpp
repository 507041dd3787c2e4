#include <nanobind/stl/vector.h>

#include <optional>

#include "bindings/bindings.h"
#include "tfrecord/example_encoder.h"

namespace feedmill {
namespace {

nb::tuple encode_examples(nb::handle batch, std::vector<bool> as_steps, bool sequence,
                          bool framed) {
  const ArrowInput input(batch);
  // Not from Arrow's allocator, which would hand the GIL over once more.
  const nb::bytes offsets(static_cast<const void*>(nullptr),
                          (input.view().length() + 1) * sizeof(int64_t));
  const void* starts = offsets.data();
  std::optional<ExampleEncoder> encoder;
  try {
    const WithoutGil unlocked;
    encoder.emplace(input.view(), ExampleEncoder::Options{std::move(as_steps), sequence, framed},
                    static_cast<int64_t*>(const_cast<void*>(starts)));
  } catch (const ExampleEncoder::EncodeFault& fault) {
    const char* kind = fault.reason == fault.inner_null ? "inner_null" : "too_large";
    const nb::object error = nb::module_::import_("feedmill._native").attr("EncodeFault");
    PyErr_SetObject(error.ptr(), nb::make_tuple(kind, fault.column, fault.row).ptr());
    throw nb::python_error();
  }
  const nb::object records = allocate(encoder->capacity());
  const Buffer records_out(records, true);
  std::vector<int> losses;
  {
    const WithoutGil unlocked;
    encoder->write(records_out.data());
    losses = encoder->losses();
    encoder.reset();
  }
  return nb::make_tuple(records, offsets, losses);
}

const Binding binding([](nb::module_& module) {
  module.attr("EncodeFault") =
      nb::steal(PyErr_NewException("feedmill._native.EncodeFault", nullptr, nullptr));
  module.def("encode_examples", encode_examples, nb::arg("batch"), nb::arg("as_steps"),
             nb::arg("sequence"), nb::arg("framed"));
});

}  // namespace
}  // namespace feedmill
