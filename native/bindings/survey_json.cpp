#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/plaintext.h"
#include "text/json_checker.h"
#include "text/json_survey.h"

namespace feedmill {
namespace {

using Strings = std::vector<std::string>;

JsonRules rules_of(nb::handle layout) {
  return {nb::cast<bool>(layout.attr("by_line")), nb::cast<bool>(layout.attr("skip")),
          nb::cast<Strings>(layout.attr("opaque"))};
}

// Tuples alone, which the garbage collector soon stops looking at. There may be thousands.
nb::tuple shape_of(const JsonShape& shape) {
  nb::list fields;
  for (const auto& field : shape.fields) {
    fields.append(nb::make_tuple(bytes_of(field->key), shape_of(*field)));
  }
  const nb::object item = shape.item ? nb::object(shape_of(*shape.item)) : nb::none();
  return nb::make_tuple(shape.kinds, item, nb::tuple(fields));
}

size_t whole_rows(nb::handle data) {
  const Buffer buffer(data);
  return unlocked([&] { return whole_json_rows(text_of(buffer)); });
}

nb::tuple survey(nb::handle data, nb::handle layout, bool is_utf8) {
  const Buffer buffer(data);
  const JsonRules rules = rules_of(layout);
  const JsonSurvey found = unlocked([&] { return survey_json(text_of(buffer), rules, is_utf8); });
  const char* const start = buffer.data<char>();
  const nb::tuple fault = nb::make_tuple(found.fault, found.faults ? found.fault_at - start : 0);
  return nb::make_tuple(found.rows, found.plain, found.faults, fault, found.closed,
                        shape_of(found.shape));
}

nb::bytes tidy(nb::handle data, nb::handle layout,
               const std::vector<std::pair<Strings, int>>& text_paths, const Strings& json_keys) {
  const Buffer buffer(data);
  const JsonRules rules = rules_of(layout);
  std::vector<JsonPath> paths;
  for (const auto& [keys, depth] : text_paths) paths.push_back({keys, depth, false});
  for (const std::string& key : json_keys) paths.push_back({{key}, 0, true});
  return bytes_of(unlocked([&] { return tidy_json(text_of(buffer), rules, paths); }));
}

std::vector<int64_t> not_json(nb::handle data, nb::handle places) {
  const Buffer buffer(data), offsets(places);
  return unlocked([&] {
    const JsonRules rules{false, false, {}};
    JsonShape unused;
    std::vector<int64_t> found;
    const int64_t* const at = offsets.data<int64_t>();
    for (size_t row = 0; row + 1 < offsets.size() / 8; ++row) {
      const std::string_view text = text_of(buffer).substr(at[row], at[row + 1] - at[row]);
      JsonChecker checker(rules, text.data() + text.size(), unused);
      if (text.empty() || !checker.is_value(text.data())) found.push_back(row);
    }
    return found;
  });
}

const Binding binding([](nb::module_& module) {
  module.attr("MOST_JSON_DEPTH") = kMostJsonDepth;
  module.attr("MOST_JSON_KEYS") = kMostJsonKeys;
  module.def("whole_json_rows", whole_rows);
  module.def("survey_json", survey);
  module.def("tidy_json", tidy);
  module.def("not_json", not_json);
});

}  // namespace
}  // namespace feedmill
