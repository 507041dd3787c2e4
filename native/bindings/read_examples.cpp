#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "tfrecord/example_decoder.h"
#include "tfrecord/example_survey.h"

namespace feedmill {
namespace {

using FeatureTuple = std::tuple<std::string, int, bool, bool, bool>;

nb::tuple to_python(ReadProgress progress) {
  return nb::make_tuple(progress.rows, progress.bytes, static_cast<int>(progress.stop));
}

// A pyarrow.Buffer of just the size that `output` needs, or None.
nb::object allocate_output(OutputBuffer& output, nb::handle allocate_buffer) {
  if (output.size < 0) return nb::none();
  const nb::object buffer = allocate_buffer(output.capacity);
  output.data = Buffer(buffer, true).data();
  return output.size == output.capacity ? buffer : buffer.attr("slice")(0, output.size);
}

nb::tuple decode_examples(nb::handle data, int64_t rows, std::vector<FeatureTuple> features,
                          bool raw, bool is_checked) {
  const Buffer bytes(data);
  std::vector<ExampleDecoder::WantedFeature> wanted;
  for (auto& [key, type, steps, lists, text] : features) {
    wanted.push_back({std::move(key), static_cast<ValueType>(type & 3), steps, lists, text});
  }
  std::optional<ExampleDecoder> decoder;
  nb::list columns, is_text;
  try {
    {
      const WithoutGil unlocked;
      decoder.emplace(Span{bytes.data(), bytes.size()}, rows, std::move(wanted), raw, is_checked);
    }
    const nb::object allocate_buffer = nb::module_::import_("pyarrow").attr("allocate_buffer");
    const auto buffer = [&](OutputBuffer& output) {
      return allocate_output(output, allocate_buffer);
    };
    for (ExampleDecoder::DecodedColumn& column : decoder->columns) {
      FeatureArray& array = *column.array;
      columns.append(nb::make_tuple(buffer(column.row_validity), buffer(column.row_offsets),
                                    array.items, array.nulls, buffer(array.validity),
                                    buffer(array.list_offsets), array.values,
                                    buffer(array.byte_offsets), buffer(array.data)));
    }
    const WithoutGil unlocked;
    decoder->fill();
  } catch (const ExampleDecoder::DecodeFault& fault) {
    const nb::object error = nb::module_::import_("feedmill._native").attr("DecodeFault");
    PyErr_SetObject(error.ptr(), nb::make_tuple(fault.column, fault.row).ptr());
    throw nb::python_error();
  }
  for (const ExampleDecoder::DecodedColumn& column : decoder->columns)
    is_text.append(column.is_text);
  return nb::make_tuple(to_python(decoder->progress), columns, is_text);
}

nb::tuple add_to_survey(ExampleSurvey& survey, nb::handle data, int64_t record, int64_t offset,
                        int64_t rows, size_t limit) {
  const Buffer bytes(data);
  ReadProgress progress;
  {
    const WithoutGil unlocked;
    progress = survey.add({bytes.data(), bytes.size()}, {record, offset}, rows, limit);
  }
  return to_python(progress);
}

nb::object to_python(ExampleSurvey::Position place) {
  if (place.record < 0) return nb::none();
  return nb::make_tuple(place.record, place.offset);
}

nb::list sightings(const ExampleSurvey& survey) {
  nb::list all;
  for (const bool steps : {false, true}) {
    const KeyTable& keys = steps ? survey.parser().feature_lists : survey.parser().features;
    const auto& every = steps ? survey.feature_lists : survey.features;
    for (size_t i = 0; i < every.size(); ++i) {
      const ExampleSurvey::KeyStats& seen = every[i];
      if (seen.first[0].record < 0) continue;
      nb::list firsts;
      for (const ExampleSurvey::Position first : seen.first) firsts.append(to_python(first));
      firsts.append(to_python(seen.first_several));
      const nb::bytes key(keys[i].name.data(), keys[i].name.size());
      all.append(nb::make_tuple(key, steps, seen.rows, seen.fewest, seen.most, firsts));
    }
  }
  return all;
}

int64_t find_frame(nb::handle data) {
  const Buffer bytes(data);
  const WithoutGil unlocked;
  return find_header({bytes.data(), bytes.size()});
}

const Binding binding([](nb::module_& module) {
  module.attr("DecodeFault") =
      nb::steal(PyErr_NewException("feedmill._native.DecodeFault", nullptr, nullptr));
  module.def("decode_examples", decode_examples);
  module.def("find_header", find_frame);
  module.def("length_with_checksum", length_with_checksum);
  nb::class_<ExampleSurvey>(module, "ExampleSurvey")
      .def(nb::init<bool>())
      .def("add", add_to_survey)
      .def("sightings", sightings)
      .def("saw_unknown_field",
           [](const ExampleSurvey& survey) { return survey.parser().saw_unknown_field; });
});

}  // namespace
}  // namespace feedmill
