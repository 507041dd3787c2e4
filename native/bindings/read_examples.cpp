#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings/exported_batch.h"
#include "tfrecord/example_decoder.h"
#include "tfrecord/example_survey.h"

namespace feedmill {
namespace {

using FeatureTuple = std::tuple<std::string, int, bool, bool, bool>;

nb::tuple to_python(ReadProgress progress) {
  return nb::make_tuple(progress.rows, progress.bytes, static_cast<int>(progress.stop));
}

// One allocation serves every buffer, since each takes the GIL twice.
nb::object allocate_buffers(ExampleDecoder& decoder) {
  std::vector<OutputBuffer*> needed;
  const auto room = [](const OutputBuffer* buffer) { return (buffer->capacity / 64 + 1) * 64; };
  int64_t total = 0;
  for (ExampleDecoder::DecodedColumn& column : decoder.columns) {
    FeatureArray& array = *column.array;
    for (OutputBuffer* buffer : {&column.row_validity, &column.row_offsets, &array.validity,
                                 &array.list_offsets, &array.byte_offsets, &array.data}) {
      if (buffer->size >= 0) total += room(needed.emplace_back(buffer));
    }
  }
  nb::object memory = allocate(total);
  uint8_t* next = Buffer(memory, true).data();
  for (OutputBuffer* buffer : needed) buffer->data = std::exchange(next, next + room(buffer));
  return memory;
}

ArrowArray* add_column(ExportedBatch& batch, const ExampleDecoder::DecodedColumn& column,
                       int64_t rows) {
  const FeatureArray& array = *column.array;
  const bool lists = array.list_offsets.data;
  const int64_t values = lists ? array.values : array.items, nulls = lists ? 0 : array.nulls;
  const void *validity = lists ? nullptr : array.validity.data, *ends = array.byte_offsets.data;
  ArrowArray* made = ends ? batch.add(values, nulls, {validity, ends, array.data.data})
                          : batch.add(values, nulls, {validity, array.data.data});
  if (lists) {
    made =
        batch.add(array.items, array.nulls, {array.validity.data, array.list_offsets.data}, {made});
  }
  if (!column.row_offsets.data) return made;
  return batch.add(rows, column.null_rows, {column.row_validity.data, column.row_offsets.data},
                   {made});
}

// The features to decode from each run of records.
class ExampleReader {
 public:
  ExampleReader(std::vector<FeatureTuple> features, bool raw) : raw_(raw) {
    for (auto& [key, type, steps, lists, text] : features) {
      wanted_.push_back({std::move(key), static_cast<ValueType>(type & 3), steps, lists, text});
    }
  }

  nb::tuple read(nb::handle data, int64_t rows, bool is_checked, nb::callable importer) const {
    const Buffer bytes(data);
    std::optional<ExampleDecoder> decoder;
    auto batch = std::make_unique<ExportedBatch>();
    std::vector<ArrowArray*> columns;
    std::vector<size_t> not_text;
    ReadProgress progress;
    try {
      {
        const WithoutGil unlocked;
        decoder.emplace(Span{bytes.data(), bytes.size()}, rows, wanted_, raw_, is_checked);
        progress = decoder->progress;
      }
      batch->memory.push_back(allocate_buffers(*decoder));
      const WithoutGil unlocked;
      decoder->fill();
      for (const ExampleDecoder::DecodedColumn& column : decoder->columns) {
        if (wanted_[columns.size()].text && !column.is_text) not_text.push_back(columns.size());
        columns.push_back(add_column(*batch, column, progress.rows));
      }
      decoder.reset();
    } catch (const ExampleDecoder::DecodeFault& fault) {
      const nb::object error = nb::module_::import_("feedmill._native").attr("DecodeFault");
      PyErr_SetObject(error.ptr(), nb::make_tuple(fault.column, fault.row).ptr());
      throw nb::python_error();
    }
    const nb::object import = importer(not_text);
    return nb::make_tuple(
        to_python(progress),
        ExportedBatch::imported(std::move(batch), progress.rows, std::move(columns), import));
  }

 private:
  std::vector<ExampleDecoder::WantedFeature> wanted_;
  bool raw_;
};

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
  nb::class_<ExampleReader>(module, "ExampleReader")
      .def(nb::init<std::vector<FeatureTuple>, bool>())
      .def("read", &ExampleReader::read);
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
