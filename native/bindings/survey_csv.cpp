#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/plaintext.h"
#include "text/csv_survey.h"

namespace feedmill {
namespace {

CsvSyntax syntax_of(nb::handle syntax) {
  const auto delimiter = nb::cast<std::string>(syntax.attr("delimiter"));
  const auto quoting = nb::cast<std::string>(syntax.attr("quoting"));
  if (delimiter.empty()) throw std::invalid_argument("the delimiter is empty");
  return {delimiter, nb::cast<bool>(syntax.attr("spaced")),
          quoting == "none"        ? Quoting::none
          : quoting == "backslash" ? Quoting::backslash
                                   : Quoting::doubled};
}

CsvRules rules_of(nb::handle dialect) {
  return {syntax_of(dialect.attr("syntax")),
          nb::len(nb::cast<nb::tuple>(dialect.attr("names"))),
          nb::cast<std::vector<std::string>>(dialect.attr("nulls")),
          nb::cast<bool>(dialect.attr("nulls_in_text")),
          nb::cast<bool>(dialect.attr("keep_blank_rows")),
          nb::cast<std::vector<std::string>>(dialect.attr("thousands"))};
}

size_t whole_rows(nb::handle data, nb::handle given) {
  const CsvSyntax syntax = syntax_of(given);
  const Buffer buffer(data);
  return unlocked([&] { return whole_csv_rows(text_of(buffer), syntax); });
}

nb::list split(nb::handle data, nb::handle given, size_t most_rows, size_t most_fields) {
  const Buffer buffer(data);
  const CsvSyntax syntax = syntax_of(given);
  const nb::bytes escape = bytes_of(syntax.quoting == Quoting::backslash ? "\\\"" : "\"\"");
  nb::list found;
  for (CsvRows rows(text_of(buffer), syntax); found.size() < most_rows && rows.next(most_fields);) {
    nb::list fields;
    for (const CsvField& field : rows.fields) {
      const nb::object text = bytes_of(field.text);
      const bool escaped = field.quoted && field.text.find('"') != field.text.npos;
      fields.append(escaped ? text.attr("replace")(escape, bytes_of("\"")) : text);
    }
    const size_t start = rows.row.data() - buffer.data<char>();
    found.append(
        nb::make_tuple(start, start + rows.row.size(), fields, rows.unclosed, rows.backslashed));
  }
  return found;
}

nb::tuple survey(nb::handle data, nb::handle dialect, bool is_utf8) {
  const Buffer buffer(data);
  const CsvRules rules = rules_of(dialect);
  const CsvSurvey found = unlocked([&] { return survey_csv(text_of(buffer), rules, is_utf8); });
  const auto offset = [&](std::string_view part) {
    return part.data() ? part.data() - buffer.data<char>() : 0;
  };
  nb::list columns;
  for (const CsvColumn& column : found.columns) {
    columns.append(nb::make_tuple(column.kinds, column.typed, column.texts,
                                  bytes_of(column.first_text.substr(0, 80))));
  }
  const nb::tuple fault = nb::make_tuple(found.fault, offset(found.faulty_row), found.faulty_width);
  return nb::make_tuple(found.rows, found.plain, found.faults, fault, found.blank_rows, columns);
}

nb::bytes tidy(nb::handle data, nb::handle dialect, const std::string& roles) {
  const Buffer buffer(data);
  const CsvRules rules = rules_of(dialect);
  if (roles.size() != rules.width || roles.find_first_not_of('-') == roles.npos) {
    throw std::invalid_argument("each column needs a role, and one must be wanted");
  }
  return bytes_of(unlocked([&] { return tidy_csv(text_of(buffer), rules, roles); }));
}

const Binding binding([](nb::module_& module) {
  module.def("whole_csv_rows", whole_rows);
  module.def("split_csv", split);
  module.def("survey_csv", survey);
  module.def("tidy_csv", tidy);
});

}  // namespace
}  // namespace feedmill
